// Values as people type them. Each reader gives what the API takes, or throws what to type instead.

const THOUSANDS = /^-?[1-9]\d{0,2}([,_\s])\d{3}(\1\d{3})*(\.\d+)?$/;
const DECIMAL = /^-?(\d+\.?|\d*\.\d+)(e[-+]?\d+)?$/i;

function number(typed) {
  // Any other comma is the decimal one, which is all that some phones' keyboards have.
  const plain = THOUSANDS.test(typed) ? typed.replace(/[,_\s]/g, "") : typed.replace(",", ".");
  if (!DECIMAL.test(plain)) throw new Error("Give one number, such as 1,000 or 0.5.");
  // JavaScript would round a longer one, such as a seed.
  return Math.abs(plain) > Number.MAX_SAFE_INTEGER ? plain : Number(plain);
}

function wholeNumbers(typed) {
  const each = typed.split(/[,;\s]+/).filter(Boolean);
  // 1,000 is not 1 and 0.
  if (!each.every((word) => /^(0|[1-9]\d*)$/.test(word)))
    throw new Error("Give whole numbers with spaces between them, such as 1 2 1000.");
  return each.map(number);
}

const words = (typed) =>
  typed
    .split(",")
    .map((word) => word.trim())
    .filter(Boolean);

export const READERS = {
  number,
  wholeNumbers,
  words,
  minutes: (typed) => number(typed) * 60,
  days: (typed) => Math.round(number(typed) * 86_400),
  gigabytes: (typed) => Math.round(number(typed) * 1e9),
};
