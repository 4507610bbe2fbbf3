// Asking the server. A key is kept for this tab alone, and goes only into a header.

const MOST_PICTURES_AT_ONCE = 6;

export class NeedsKey extends Error {}

export const setKey = (key) => sessionStorage.setItem("key", key.replace(/[^!-~]/g, ""));

export async function ask(address, options) {
  const key = sessionStorage.getItem("key");
  let response;
  try {
    response = await fetch(address, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The server does not answer. Check that it still runs.");
  }
  if (response.ok) return response;
  if (response.status === 401) throw new NeedsKey(key ? "That key is wrong." : "This server needs its API key.");
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(detail?.replace(/^The body/, "This file") ?? `The server answered ${response.status}.`);
}

export const askJson = async (address, options) => (await ask(address, options)).json();

// A few at a time, as a full page of them would be more than the server lets wait.
const lanes = Array(MOST_PICTURES_AT_ONCE).fill(Promise.resolve());

export function loadPicture(image, address) {
  const load = async () => {
    if (!image.isConnected) return;
    image.src = URL.createObjectURL(await (await ask(address)).blob());
    await image.decode().finally(() => URL.revokeObjectURL(image.src));
  };
  const loaded = lanes.shift().then(load);
  lanes.push(loaded.catch(() => {}));
  return loaded;
}
