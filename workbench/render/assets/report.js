// Shows the page that the address names. Without scripts, all pages stand one below the other.
const links = [...document.querySelectorAll("nav a")];
const current = () => Math.max(links.findIndex((link) => link.hash === location.hash), 0);

function show() {
  links.forEach((link, index) => {
    link.classList.toggle("wb-on", index === current());
    document.querySelector(link.hash).hidden = index !== current();
  });
  links[current()].scrollIntoView({ block: "nearest" });
  document.querySelector("main").scrollTop = 0;
}

addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const way = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (way && !event.altKey && !event.metaKey) links[current() + way]?.click();
});
show();
