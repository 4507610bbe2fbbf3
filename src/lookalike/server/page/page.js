// Names, labels and cells reach the page only as text nodes and attributes, never as markup.

import { Box } from "./box.js";

const PAGE_OF_HITS = 24;
const MOST_HITS = 960;

const $ = (id) => document.getElementById(id);
const box = new Box($("stage"), $("box"), () => search());

let query = null; // { name, id, image }: `id` for an indexed photo, and `image` promises a Blob
let shown = null; // { hits, k, withWeak }
let request = new AbortController();

async function ask(address, options) {
  let response;
  try {
    response = await fetch(address, options);
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The server does not answer. Check that it still runs.");
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw new Error(detail.replace(/^The body/, "This file"));
}

const askJson = async (address, options) => (await ask(address, options)).json();

// Only the latest piece of work may show its result.
async function whileWaiting(heading, work) {
  request.abort();
  const { signal } = (request = new AbortController());
  $("heading").textContent = heading;
  $("notice").hidden = $("more").hidden = true;
  $("results").ariaBusy = "true";
  shown = null;
  try {
    await work(signal);
  } catch (error) {
    if (!signal.aborted) show("That did not work", [], error.message, true);
  }
  if (!signal.aborted) $("results").ariaBusy = "false";
}

function filters(others) {
  return new URLSearchParams({ ...others, ...($("label").value && { where: `label=${$("label").value}` }) });
}

function search(k = PAGE_OF_HITS, withWeak = false) {
  $("whole").hidden = !box.edges;
  if (!query) return showSample();
  const { id, image } = query;
  return whileWaiting("Searching…", async (signal) => {
    const size = [$("preview").naturalWidth, $("preview").naturalHeight];
    const crop = box.edges?.map((edge, at) => Math[at < 2 ? "floor" : "ceil"](edge * size[at % 2]));
    const parameters = filters({ k, ...(crop && { crop: crop.join() }) });
    const { hits } = await (id && !crop
      ? askJson(`photos/${id}/hits?${parameters}`, { signal })
      : askJson(`search?${parameters}`, { method: "POST", body: await image, signal }));
    shown = { hits, k, withWeak };
    showHits();
  });
}

function showSample() {
  setQuery(null);
  return whileWaiting("Loading…", async (signal) => {
    const photos = await askJson(`photos?${filters({ count: 12 })}`, { signal });
    if (photos.length) show("Or start from one of the collection's photos", photos);
    else show("No photos", [], "There is nothing to show. Add photos with: lookalike index PHOTOS INDEX");
  });
}

const isWeak = (hit) => hit.score < $("least").valueAsNumber;

function showHits() {
  if (!shown) return;
  const { hits, k, withWeak } = shown;
  const matches = hits.filter((hit) => !isWeak(hit));
  const cause = hits.length
    ? `The closest photo scores ${hits[0].score.toFixed(3)}, which is below the least score of ${$("least").value}.`
    : "No photo is left to search. Choose another label.";
  const count = matches.length === 1 ? "1 match" : `${matches.length} matches`;
  const heading = matches.length < hits.length ? `${count}, then weaker hits` : matches.length === k ? `The best ${count}` : count;
  const hidesSome = hits.length > 0 && !matches.length && !withWeak;
  show(matches.length ? heading : "No match", hidesSome ? [] : hits, !matches.length && cause);
  $("more").hidden = !hidesSome && (hits.length < k || k >= MOST_HITS);
  $("more").textContent = hidesSome ? "Show the closest anyway" : "Show more";
  $("more").onclick = async () => {
    const next = $("cards").children.length;
    if (hidesSome) {
      shown.withWeak = true;
      showHits();
    } else await search(k + PAGE_OF_HITS, withWeak);
    $("cards").children[next]?.firstChild.focus();
  };
}

function show(heading, photos, notice, isError = false) {
  $("heading").textContent = heading;
  $("notice").hidden = !notice;
  $("notice").textContent = notice || "";
  $("notice").classList.toggle("error", isError);
  $("cards").replaceChildren(...photos.map(card));
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const span = (className, ...children) => element("span", { className }, ...children);
const line = (className, title, ...children) => element("span", { className: `line ${className}`, title }, ...children);
const fileName = (name) => name.split("/").pop();

function card(photo) {
  const picture = element("img", { className: "picture", src: `photos/${photo.id}`, alt: "", loading: "lazy" });
  picture.onerror = () => picture.replaceWith(span("picture", "No picture"));
  const label = (photo.label ?? "").split("/").flatMap((part, at) => (at ? ["/", element("wbr"), part] : [part]));
  const cells = Object.entries(photo.fields ?? {});
  if (photo.predicted_class) cells.unshift(["predicted", photo.predicted_class]);
  const caption = span(
    "caption",
    "score" in photo ? span("score", photo.score.toFixed(3)) : "",
    span("label", ...label),
    line("name", photo.name, element("bdi", {}, fileName(photo.name))),
    ...cells.map(([column, value]) => line("", value, span("quiet", column), ` ${value}`)),
  );
  const onclick = () => {
    const image = ask(`photos/${photo.id}?size=1600`).then((response) => response.blob());
    searchFor({ name: photo.name, id: photo.id, image });
    $("heading").focus({ preventScroll: true }); // this card is about to go
  };
  return element("li", {}, element("button", { className: isWeak(photo) ? "card weak" : "card", onclick }, picture, caption));
}

async function setQuery(next) {
  query = next;
  box.set(null);
  $("invitation").hidden = Boolean(next);
  $("query").hidden = !next;
  $("whole").hidden = $("stage").hidden = $("hint").hidden = true;
  if (!next) return;
  Object.assign($("query-name"), { textContent: fileName(next.name), title: next.name });
  try {
    const image = await next.image;
    if (query !== next) return;
    URL.revokeObjectURL($("preview").src);
    $("preview").src = URL.createObjectURL(image);
    await $("preview").decode();
  } catch {
    return; // browsers show fewer formats than the server reads
  }
  $("stage").style.setProperty("--aspect", $("preview").naturalWidth / $("preview").naturalHeight);
  $("stage").hidden = $("hint").hidden = query !== next;
}

function searchFor(next) {
  setQuery(next);
  window.scrollTo(0, 0);
  search();
}

function takeFiles(files) {
  if (files.length) searchFor({ name: files[0].name || "Pasted photo", image: files[0] });
}

async function describeIndex() {
  const [{ photos }, labels] = await Promise.all([askJson("health"), askJson("labels")]);
  $("size").textContent = `${photos.toLocaleString("en")} photo${photos === 1 ? "" : "s"}`;
  for (const [label, count] of Object.entries(labels)) $("label").add(new Option(`${label} (${count})`, label));
  $("label-setting").hidden = $("label").length === 1;
  const suggestion = await askJson("min-score");
  if (!suggestion) return;
  const share = Math.round(100 * suggestion.keeps);
  $("suggestion").textContent = `At ${suggestion.min_score}, ${share}% of the collection's own photos have a match.`;
  $("least").value ||= suggestion.min_score;
  showHits();
}

$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  takeFiles([...$("file").files]);
  $("file").value = ""; // or the same file could not be chosen again
};
$("shuffle").onclick = showSample;
$("whole").onclick = () => {
  box.set(null);
  $("stage").focus();
  search();
};
$("label").onchange = () => search();
$("least").oninput = showHits;
document.addEventListener("paste", (event) => takeFiles(event.clipboardData.files));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dropping"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  if (event.dataTransfer.files.length) return takeFiles(event.dataTransfer.files);
  whileWaiting("", () => Promise.reject(new Error("That was a link or text. Save the picture, and drop its file.")));
});

showSample();
describeIndex().catch(() => {}); // the sample says so if the server is away
