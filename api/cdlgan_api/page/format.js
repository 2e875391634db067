// Figures as people read them.

const NONE = "–";
const formatter = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? NONE : format(value));
};

export const count = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 4 });
export const percent = formatter({ style: "percent", maximumFractionDigits: 1 });
export const counted = (number, one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;

export function figure(value, digits = 4) {
  if (value == null) return NONE;
  const size = Math.abs(value);
  if (value && (size < 1e-3 || size >= 1e7)) return value.toExponential(1);
  return value.toLocaleString("en", { maximumSignificantDigits: digits });
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(size || 1) / 3), 4);
  return `${figure(size / 1000 ** power, 3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 9.95) return `${Number(seconds.toFixed(1))} s`;
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  if (whole < 3600 && whole % 60 === 0) return `${whole / 60} min`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}

const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const SECONDS_IN = { day: 86_400, hour: 3600, minute: 60 };

export function ago(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  const unit = Object.keys(SECONDS_IN).find((name) => seconds >= SECONDS_IN[name]);
  return unit ? relative.format(-Math.floor(seconds / SECONDS_IN[unit]), unit) : "just now";
}

export function jobTitle({ name, title, kind, spec }) {
  if (name) return name;
  if (kind === "train") return `${spec.dataset} · ${spec.method}`;
  if (kind === "import") return `Import of ${spec.name}`;
  if (kind === "keep") return `Keeping of the model ${spec.name}`;
  if (kind === "project") return "Projection of a picture";
  if (kind === "evaluate") return `Scores against ${spec.reference}`;
  return spec.format ? `${kind === "sample" ? "Samples" : "Export"} as ${spec.format}` : title;
}

/** What else sets a run with no name apart: the fields that the service puts in its title. */
export const chosenFields = ({ name, title, kind }) =>
  name || kind !== "train" ? [] : title.split(/, (?=[\w.]+=)/).slice(1);
