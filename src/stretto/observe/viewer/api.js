// Where data comes from: the server or, in a shared file, the page itself. Addresses are all in the fragment.

export const shared = JSON.parse(document.getElementById("shared").textContent);

let pressed = false; // what is redrawn between a press and its release would lose the click
for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel"]) {
  addEventListener(type, (event) => (pressed = event.buttons === 1));
}

export function address(params) {
  return `#${new URLSearchParams(Object.entries(params).filter(([, value]) => value != null))}`;
}

export async function request(name, query, options) {
  const response = await fetch(`api/${name}?${new URLSearchParams(query)}`, options).catch((error) => {
    throw options?.signal?.aborted ? error : new Error("The viewer has stopped. Start `stretto ui` again.");
  });
  if (response.ok || response.status === 304) return response;
  const text = await response.text();
  const message = text.startsWith("{") ? JSON.parse(text).error : text;
  throw new Error(message[0].toUpperCase() + message.slice(1));
}

export async function loadStep(run, step) {
  return shared ? shared.steps[step] : (await request("step", { run, step })).json();
}

/**
 * Calls `show` with the data, and again whenever it changes, until `signal` aborts.
 * Returns a function that looks again at once.
 */
export function follow(name, query, signal, show, interval = 500) {
  let tag = "";
  let timer;
  async function look() {
    const started = performance.now();
    if (!tag || !document.hidden) {
      try {
        const response = await request(name, query, { signal, headers: { "If-None-Match": tag } });
        const data = response.ok && (await response.json());
        if (response.ok && !pressed) {
          show(data);
          tag = response.headers.get("ETag");
        }
        tell(name, "");
      } catch (error) {
        if (!signal.aborted) tell(name, error.message);
      }
    }
    clearTimeout(timer);
    // A large store is asked less often, so that watching it takes a small share of one core.
    if (!signal.aborted) timer = setTimeout(look, Math.max(interval, 4 * (performance.now() - started)));
  }
  signal.addEventListener("abort", () => (clearTimeout(timer), tell(name, "")));
  look();
  return look;
}

/** Reports a problem with one source of data, or with "" that it is over. */
export function tell(source, message) {
  dispatchEvent(new CustomEvent("problem", { detail: { source, message } }));
}
