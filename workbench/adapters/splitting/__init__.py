"""Splits what a whole optimizer made of a model into parts that can be accepted one by one."""
