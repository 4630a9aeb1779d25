// Notices when the kernel is gone, and keeps the still in the notebook current.

// Milliseconds before a command that is not done makes the widget ask whether the kernel is there, and for its answer.
const PATIENCE = 2500;

// Calls `report(text, isFinal)` whenever the state of the connection changes. An empty text means that all is well.
function watchConnection(model, report) {
  let isGone = false, timer;
  const gone = () => {
    isGone = true;
    update(false);
  };
  const update = (isSilent) => {
    const lost = `This widget is disconnected: its kernel has been restarted or shut down. ${model.get("way_back")}`;
    const silent = `The kernel does not answer. It may be busy with a cell. If it has been restarted, this widget is disconnected. ${model.get("way_back")}`;
    const final = model.get("ended") || (isGone ? lost : "");
    report(final || (isSilent ? silent : ""), Boolean(final));
  };
  const heard = () => {
    clearTimeout(timer);
    timer = undefined;
    update(false);
  };
  const ping = () => {
    timer ??= setTimeout(() => update(true), PATIENCE);
    try {
      model.send({ do: "ping" });
    } catch {
      gone();
    }
  };
  const onStatus = (kernel, status) => ["restarting", "autorestarting", "dead"].includes(status) && gone();

  // Only JupyterLab and Notebook say what becomes of the kernel. Elsewhere, silence is all that there is to go by.
  const kernel = model.widget_manager?.kernel;
  kernel?.statusChanged?.connect(onStatus);
  kernel?.disposed?.connect(gone);
  const events = ["msg:custom", "change"];
  for (const event of events) model.on(event, heard);
  update(false);
  const stop = () => {
    clearTimeout(timer);
    kernel?.statusChanged?.disconnect(onStatus);
    kernel?.disposed?.disconnect(gone);
    for (const event of events) model.off(event, heard);
  };
  return { ping, stop };
}

// Python updates the still by its display id, which a page that has been reloaded no longer knows.
function updateStills(model, data) {
  for (const cell of model.widget_manager?.context?.model?.cells ?? []) {
    for (let index = 0; index < (cell.outputs?.length ?? 0); index++) {
      const output = cell.outputs.get(index);
      const isOurs = output.metadata.workbench === model.get("still_id");
      if (isOurs && output.data["text/html"] !== data["text/html"]) cell.outputs.set(index, { ...output.toJSON(), data });
    }
  }
}
