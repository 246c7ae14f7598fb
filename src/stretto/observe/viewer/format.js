// Figures as people read them.

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dated = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const number = whole.format;
export const short = compact.format;
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const date = (time) => dated.format(time * 1000);
export const percent = (share) => `${+(100 * share).toFixed(4)}%`;
export const tokens = (usage) => (usage.estimated ? "~" : "") + number(usage.total_tokens);

export function duration(seconds) {
  if (seconds < 0.0005) return seconds > 0 ? "<1 ms" : "0 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${+seconds.toFixed(1)} s`;
  const [size, unit, part] = seconds < 3600 ? [1, "min", "s"] : [60, "h", "min"];
  const parts = Math.round(seconds / size);
  return parts < 48 * 60 || size === 1
    ? `${Math.floor(parts / 60)} ${unit}${parts % 60 ? ` ${parts % 60} ${part}` : ""}`
    : `${Math.round(seconds / 86400)} days`;
}

export function dollars(usd) {
  if (usd == null) return "unknown";
  return `$${usd.toFixed(usd >= 1 || !usd ? 2 : usd >= 0.001 ? 4 : 6)}`;
}
