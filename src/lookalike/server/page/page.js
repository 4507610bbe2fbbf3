// A card comes from the server, which escapes it. All other names and cells reach the page as text, never as markup.

import { NeedsKey, ask, askJson, loadPicture, setKey } from "./api.js";
import { Box } from "./box.js";
import { Filters } from "./filters.js";

const PAGE_OF_HITS = 24;
const MOST_HITS = 960;
const PREVIEW_SIZE = 1024;
const SECONDS_BETWEEN_LOOKS = 5;

const $ = (id) => document.getElementById(id);
const box = new Box($("stage"), $("box"), () => go());
const filters = new Filters(() => go());
const files = new Map(); // the history's entries name them, as they are too large to go in there

let query = null; // { name, picture } for an indexed photo, { name, file } with a key of `files`, or { name, text }
let shown = null; // { hits, hasMore, withWeak }
let request = new AbortController();
let health = {};
let suggested = null; // { fit, value }, once the server has answered

// Only the latest piece of work may show its result.
async function whileWaiting(heading, work) {
  request.abort();
  const { signal } = (request = new AbortController());
  $("heading").textContent = heading;
  $("notice").hidden = $("more").hidden = $("login").hidden = true;
  $("results").ariaBusy = "true";
  shown = null;
  try {
    await work(signal);
  } catch (error) {
    if (signal.aborted) return;
    $("login").hidden = !(error instanceof NeedsKey);
    show($("login").hidden ? "That did not work" : "Sign in", [], error.message, true);
  }
  if (!signal.aborted) $("results").ariaBusy = "false";
}

function parameters(others) {
  const given = Object.entries({ ...others, cards: true }).filter(([, value]) => value);
  return new URLSearchParams([...given, ...filters.where.map((condition) => ["where", condition])]);
}

// Each search is an entry of the history, so that Back leads to the one before.
function go() {
  history.pushState({ query, edges: box.edges, filters: filters.state }, "");
  search();
}

function returnTo(state) {
  filters.set(state?.filters ?? { label: "", group: "", conditions: [] });
  setQuery(state?.query?.file && !files.has(state.query.file) ? null : (state?.query ?? null));
  box.set(query ? state.edges : null);
  search();
}

function search(earlier = [], withWeak = false) {
  $("whole").hidden = !box.edges;
  describeIndex();
  if (!query) return showSample();
  const { picture, file, text } = query;
  return whileWaiting("Searching…", async (signal) => {
    const how = { text, part: box.edges?.join(), group_by: filters.state.group, rerank: !text && $("verify").checked && "geometric" };
    const asked = parameters({ k: PAGE_OF_HITS, offset: earlier.length, ...how });
    const { hits } = await (picture
      ? askJson(`photos/${picture}/hits?${asked}`, { signal })
      : askJson(`search?${asked}`, { method: "POST", body: files.get(file), signal }));
    shown = { hits: [...earlier, ...hits], hasMore: hits.length === PAGE_OF_HITS, withWeak };
    showHits();
  });
}

function showSample() {
  return whileWaiting("Loading…", async (signal) => {
    const photos = await askJson(`photos?${parameters({ count: 12 })}`, { signal });
    if (photos.length) show("Or start from one of the collection's photos", photos);
    else show("No photos", [], filterNote() || "There is nothing to show. Add photos with: lookalike index PHOTOS INDEX");
  });
}

const isWeak = (hit) => !query?.text && hit.score < $("least").valueAsNumber; // a text scores far lower
const filterNote = () => (filters.where.length ? `A filter is on: only photos with ${filters.where.join(" and ")} count.` : "");

function showHits() {
  if (!shown) return;
  const { hits, hasMore, withWeak } = shown;
  const matches = hits.filter((hit) => !isWeak(hit));
  const cause = hits.length
    ? `The closest photo scores ${hits[0].score.toFixed(3)}, which is below the least score of ${$("least").value}.`
    : "No photo is left to search.";
  const count = matches.length === 1 ? "1 match" : `${matches.length} matches`;
  const heading = matches.length < hits.length ? `${count}, then weaker hits` : hasMore ? `The best ${count}` : count;
  const hidesSome = hits.length > 0 && !matches.length && !withWeak;
  show(matches.length ? heading : "No match", hidesSome ? [] : hits, !matches.length && `${cause} ${filterNote()}`);
  $("more").hidden = !hidesSome && (!hasMore || hits.length >= MOST_HITS);
  $("more").textContent = hidesSome ? "Show the closest anyway" : "Show more";
  $("more").onclick = async () => {
    const next = $("cards").children.length;
    if (hidesSome) {
      shown.withWeak = true;
      showHits();
    } else await search(hits, withWeak);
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

function card(photo) {
  const item = (photo.element ??= Object.assign(document.createElement("li"), { innerHTML: `<button>${photo.card}</button>` }));
  const [button, image] = [item.firstChild, item.querySelector("img:not([src])")];
  button.className = isWeak(photo) ? "card weak" : "card";
  button.onclick = () => {
    searchFor({ name: photo.name, picture: photo.picture });
    $("heading").focus({ preventScroll: true }); // this card is about to go
  };
  const missing = Object.assign(document.createElement("span"), { className: "picture", textContent: "No picture" });
  const placeRegion = () => item.querySelector(".region")?.setAttribute("viewBox", `0 0 ${image.naturalWidth} ${image.naturalHeight}`);
  if (image) loadPicture(image, `photos/${photo.picture}`).then(placeRegion, () => image.replaceWith(missing));
  return item;
}

// The server draws the query: a browser shows fewer formats, and turns some otherwise.
async function setQuery(next) {
  query = next;
  box.set(null);
  $("invitation").hidden = Boolean(next);
  $("query").hidden = !next;
  $("whole").hidden = $("stage").hidden = $("hint").hidden = true;
  $("text").value = next?.text ?? "";
  $("least").disabled = $("verify").disabled = Boolean(next?.text);
  if (!next) return;
  Object.assign($("query-name"), { textContent: next.text ? `“${next.text}”` : next.name.split("/").pop(), title: next.name });
  if (next.text) return;
  try {
    const response = await (next.picture
      ? ask(`photos/${next.picture}?size=${PREVIEW_SIZE}`)
      : ask(`preview?size=${PREVIEW_SIZE}`, { method: "POST", body: files.get(next.file) }));
    const image = await response.blob();
    if (query !== next) return;
    URL.revokeObjectURL($("preview").src);
    $("preview").src = URL.createObjectURL(image);
    await $("preview").decode();
  } catch {
    return; // the search says what is wrong, or does without the picture
  }
  $("stage").style.setProperty("--aspect", $("preview").naturalWidth / $("preview").naturalHeight);
  $("stage").hidden = $("hint").hidden = query !== next;
}

function searchFor(next) {
  setQuery(next);
  window.scrollTo(0, 0);
  go();
}

const refuse = (cause) => whileWaiting("", () => Promise.reject(new Error(cause)));

async function takeFile(file, isFolder = false) {
  if (isFolder || !(await file.slice(0, 1).arrayBuffer().catch(() => null))) {
    return refuse(`${file.name} is a folder, or cannot be opened. Give one photo.`);
  }
  if (file.size > health.most_body_bytes) {
    return refuse(`${file.name} is over the limit of ${health.most_body_bytes / 1e6} MB. Give a smaller photo.`);
  }
  const key = `${performance.timeOrigin} ${files.size}`;
  files.set(key, file);
  searchFor({ name: file.name || "Pasted photo", file: key });
}

// What fails here is asked for again at the next look.
async function describeIndex() {
  try {
    const now = await askJson("health");
    $("size").textContent = `${now.photos.toLocaleString("en")} photo${now.photos === 1 ? "" : "s"}`;
    [$("words").hidden, $("verify-setting").hidden] = [!now.takes_text, !now.can_verify];
    const isNew = now.revision !== health.revision;
    health = { ...now, revision: health.revision };
    if (isNew) filters.describe(...(await Promise.all([askJson("labels"), askJson("columns")])));
    health.revision = now.revision;
    if (suggested?.fit !== now.fit || (isNew && suggested.value === "")) await suggest(now.fit);
  } catch {
    if (!suggested && health.revision) $("suggestion").textContent = "There is no suggested least score yet. Asking again…";
  }
}

async function suggest(fit) {
  const suggestion = await askJson("min-score");
  const value = suggestion?.min_score.toFixed(3) ?? "";
  if ($("least").value === (suggested?.value ?? "")) $("least").value = value; // what the user has typed stays
  suggested = { fit, value };
  $("suggestion").textContent = suggestion ? `At ${value}, ${Math.round(100 * suggestion.keeps)}% of the collection's own photos have a match.` : "";
  showHits();
}

$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  if ($("file").files.length) takeFile($("file").files[0]);
  $("file").value = ""; // or the same file could not be chosen again
};
$("shuffle").onclick = () => searchFor(null);
$("whole").onclick = () => {
  box.set(null);
  $("stage").focus();
  go();
};
$("verify").onchange = () => search();
$("words").onsubmit = (event) => {
  event.preventDefault();
  searchFor({ name: $("text").value, text: $("text").value });
};
$("least").oninput = showHits;
$("login").onsubmit = (event) => {
  event.preventDefault();
  setKey($("key").value);
  returnTo(history.state);
};
window.addEventListener("popstate", (event) => returnTo(event.state));
document.addEventListener("paste", (event) => event.clipboardData.files.length && takeFile(event.clipboardData.files[0]));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dropping"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  const { files, items } = event.dataTransfer;
  if (files.length) takeFile(files[0], [...items].some((item) => item.webkitGetAsEntry()?.isDirectory));
  else refuse("That was a link or text. Save the picture, and drop its file.");
});

setInterval(() => document.hidden || !$("login").hidden || describeIndex(), 1000 * SECONDS_BETWEEN_LOOKS);
returnTo(history.state);
