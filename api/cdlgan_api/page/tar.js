// Many files as one tar. It refers to them and copies none, so its size costs no memory.

const BLOCK = 512;
const ZEROS = new Uint8Array(2 * BLOCK);
const encoder = new TextEncoder();
const padding = (size) => ZEROS.subarray(0, (BLOCK - (size % BLOCK)) % BLOCK);

export const tar = (entries) => new Blob([...entries, ZEROS]);

/** A run of entries. `files` are pairs of a path and a Blob. */
export function tarEntries(files) {
  const parts = files.flatMap(([path, blob]) => {
    // The header's own fields hold only 100 bytes of a path, and sizes under 8 GiB.
    const extended = encoder.encode(record("path", path) + record("size", blob.size));
    return [
      ...[header("x", extended.length), extended, padding(extended.length)],
      ...[header("0", blob.size % 8 ** 11), blob, padding(blob.size)],
    ];
  });
  return new Blob(parts);
}

/** A pax record starts with its own length, digits included. */
function record(name, value) {
  const rest = ` ${name}=${value}\n`;
  const size = encoder.encode(rest).length;
  return `${size + String(size + String(size).length).length}${rest}`;
}

function header(type, size) {
  const block = new Uint8Array(BLOCK);
  const write = (at, text) => encoder.encodeInto(text, block.subarray(at));
  const octal = (number, digits) => number.toString(8).padStart(digits, "0");
  write(0, "file");
  write(100, `${octal(0o644, 7)}\0${octal(0, 7)}\0${octal(0, 7)}\0`);
  write(124, `${octal(size, 11)}\0${octal(Math.floor(Date.now() / 1000), 11)}\0`);
  write(148, `${" ".repeat(8)}${type}`);
  write(257, "ustar\x0000");
  write(
    148,
    `${octal(
      block.reduce((sum, byte) => sum + byte),
      6,
    )}\0`,
  );
  return block;
}
