// The tokenizer of `Pieces.fitted`, for the exported page. Tests compare its tokens with Python's.
/* global WB_BOS, wbRange */

const WB_WHITE_SPACE = /[\p{White_Space}\x1c-\x1f]+/gu; // What Python's `str.split` splits at.
const WB_CHUNK = /'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^ \p{L}\p{N}]+/gu; // No piece spans two of these.

function wbSingleSpaced(text) {
  return text.split(WB_WHITE_SPACE).filter(Boolean).join(" ");
}

/** The character that stands for each byte in a byte-level vocabulary. */
function wbByteNames() {
  const isPrintable = (byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  let spare = 256;
  return wbRange(256).map((byte) => String.fromCharCode(isPrintable(byte) ? byte : spare++));
}

/** How many pieces each text may keep. The longer of two is cut first. */
function wbRoomForEach(lengths, room) {
  if (lengths.length === 1) return [room];
  const forShorter = Math.min(...lengths, Math.floor(room / 2)), forLonger = room - forShorter;
  return lengths[0] > lengths[1] ? [forLonger, forShorter] : [forShorter, forLonger];
}

/** A function from a text, or a pair of them, to its tokens and to what is shown for each. */
function wbPieces({ vocab, merges, max_length: maxLength, continued, field_mark: fieldMark }) {
  const tokenOf = new Map(Object.entries(vocab));
  const rankOf = new Map(merges.map((pair, rank) => [pair.join(" "), rank]));
  const byteNames = wbByteNames(), utf8 = new TextEncoder();

  /** Byte-pair encoding: join the two neighbours that training joined first, until none are left. */
  function merged(chunk) {
    const pieces = Array.from(utf8.encode(chunk), (byte) => byteNames[byte]);
    for (;;) {
      const ranks = pieces.slice(1).map((next, n) => rankOf.get(`${pieces[n]} ${next}`) ?? Infinity);
      const best = ranks.reduce((a, b) => Math.min(a, b), Infinity);
      if (best === Infinity) return pieces;
      const place = ranks.indexOf(best);
      pieces.splice(place, 2, pieces[place] + pieces[place + 1]);
    }
  }

  function cut(text) {
    // A letter at a time, since the tokenizer does not treat a final sigma apart.
    const normal = wbSingleSpaced(Array.from(text.normalize("NFKC"), (letter) => letter.toLowerCase()).join(""));
    if (!normal) return [];
    const letters = [...normal], typed = [...text], shown = typed.length === letters.length ? typed : letters;
    // The tokenizer puts a space before the text, and counts it as part of the first letter.
    const letterOfByte = [0, ...letters.flatMap((letter, n) => Array(utf8.encode(letter).length).fill(n))];
    let nBytes = 0, start = 0;
    return ` ${normal}`.match(WB_CHUNK).flatMap(merged).map((piece) => {
      nBytes += piece.length;
      const stop = letterOfByte[nBytes - 1] + 1, symbol = shown.slice(start, stop).join("") || continued;
      start = stop;
      return { token: tokenOf.get(piece), symbol };
    });
  }

  return (example) => {
    const texts = [example].flat().map((text) => wbSingleSpaced(text.replace(/\p{Surrogate}/gu, "?")));
    const wholes = texts.map(cut);
    const counts = wbRoomForEach(wholes.map(({ length }) => length), maxLength - (texts.length - 1));
    const [first, second] = wholes.map((pieces, n) => pieces.slice(0, counts[n]));
    const kept = second ? [...first, { token: WB_BOS, symbol: fieldMark }, ...second] : first;
    const isCut = wholes.some((pieces, n) => pieces.length > counts[n]);
    return {
      string: second ? texts : texts[0],
      tokens: kept.map(({ token }) => token),
      symbols: kept.map(({ symbol }) => symbol),
      separators: second ? [first.length] : [],
      note: isCut ? `This is too long, so the model reads only ${maxLength} pieces of it.` : "",
    };
  };
}
