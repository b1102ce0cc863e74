/** Conversions between bytes and text, with web APIs alone. */

export type Bytes = Uint8Array<ArrayBuffer>;

export const utf8 = (text: string): Bytes => new TextEncoder().encode(text);
export const textOf = (bytes: Bytes) => new TextDecoder().decode(bytes);
export const fromBase64 = (text: string) => Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
export const toBase64 = (bytes: Bytes) =>
  btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));

/** What `read` gives, or undefined if it throws. */
export function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** A response's whole body. Throws, and hangs up, once it passes `limit` or `signal` fires. */
export async function bodyOf(response: Response, limit: number, signal: AbortSignal) {
  const chunks: Bytes[] = [];
  let size = 0;
  const write = (chunk: Bytes) => {
    size += chunk.length;
    if (size > limit) throw new RangeError(`it is over ${limit} bytes`);
    chunks.push(chunk);
  };
  await response.body?.pipeTo(new WritableStream({ write }), { signal });
  return new Uint8Array(await new Blob(chunks).arrayBuffer());
}
