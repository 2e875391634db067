// The address holds whatever decides what a view shows, so a link, a reload and Back all keep it.

const parts = () => /^([^?]*)\??(.*)$/s.exec(location.hash || "#/jobs").slice(1);

export const go = (address) => void (location.hash = address);
export const settings = () => new URLSearchParams(parts()[1]);

/** This view's address with other settings. A value may be a list, and an empty one is dropped. */
export function addressWith(changes) {
  const query = settings();
  for (const [name, values] of Object.entries(changes)) {
    query.delete(name);
    for (const value of [values].flat()) if (value) query.append(name, value);
  }
  return parts()[0] + (query.size ? `?${query}`.replaceAll("%2C", ",") : "");
}

/** The view is not built again, so it keeps its focus, its scroll and any click under way. */
export const changeSettings = (changes) =>
  history.replaceState(history.state, "", addressWith(changes));

/** Adds `value` to the list `name`, or takes it out. */
export function toggleSetting(name, value) {
  const values = new Set(settings().getAll(name));
  if (!values.delete(value)) values.add(value);
  changeSettings({ [name]: [...values] });
}
