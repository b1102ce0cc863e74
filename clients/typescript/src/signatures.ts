/** Checks what a deployment signed: statements, and inclusion proofs (c2sp.org/tlog-proof). */

import * as v from "valibot";
import { Fields, shaped } from "./answers.js";
import { attempt, type Bytes, fromBase64, toBase64, utf8 } from "./bytes.js";
import { ProbelogError, Unverified } from "./errors.js";

const SPKI_PREFIX = "MCowBQYDK2VwAyEA"; // RFC 8410, section 4, in base64
const PROOF = /^c2sp\.org\/tlog-proof@v1\nindex (\d+)\n((?:.+\n)*)\n([\s\S]+\n)\n([\s\S]+)$/;

const Signed = v.object({
  signed_payload: v.string(),
  signature: v.string(),
  cosignatures: v.optional(v.array(v.string()), []),
});

/** The key's bytes, from the PEM, its middle line, or the bare key in base64. */
export function readKey(key: string): Bytes {
  const bare = key.replace(/-----[A-Z ]+-----|\\n|\s/g, "").replace(SPKI_PREFIX, "");
  const bytes = attempt(() => fromBase64(bare));
  if (bytes?.length === 32) return bytes;
  throw new ProbelogError(
    "The key is not an Ed25519 public key. Give the text of /.well-known/probelog-pubkey.",
  );
}

/** The payload of any signed answer, such as a saved receipt. Check its `kind`. */
export async function verifySigned(answer: unknown, key: string) {
  const { signed_payload, signature, cosignatures } = shaped(Signed, answer);
  // During a rotation the old key makes `signature`, and the new one cosigns.
  for (const one of [signature, ...cosignatures.slice(0, 1)]) {
    if (
      await signs(
        readKey(key),
        signed_payload,
        attempt(() => fromBase64(one)),
      )
    ) {
      return payloadOf(answer);
    }
  }
  throw new Unverified(
    "The answer is not signed by the pinned key. If /.well-known/probelog-keys shows a rotation, confirm the new key with the operator and pin it.",
  );
}

/** What an answer claims to sign, unverified. */
export function payloadOf(answer: unknown): Record<string, unknown> {
  const payload = v.pipe(v.string(), v.parseJson(), Fields);
  return shaped(v.object({ signed_payload: payload }), answer).signed_payload;
}

/** The entry's seq, if the proof shows it in the log. `logKey` is the text of /log/vkey. */
export async function verifyInclusion(entry: Uint8Array, proof: string, logKey: string) {
  const [, index, siblings = "", note = "", signatures = ""] = PROOF.exec(proof) ?? [];
  const [, size = "", root] = note.split("\n");
  const path = attempt(() => siblings.split("\n").slice(0, -1).map(fromBase64));
  if ((await isCheckpoint(note, signatures, logKey)) && index && path && /^\d+$/.test(size)) {
    const found = await rootOf(await sha256([0], entry), BigInt(index), BigInt(size), path);
    if (found && toBase64(found) === root) return Number(index);
  }
  throw new Unverified(
    "The proof does not show this entry in the log of the pinned key. After a rotation, an old day's proof needs the old key, and any other the new one.",
  );
}

/** The root that a path leads to from a leaf's hash, if it has the right length (RFC 9162). */
export async function rootOf(leaf: Bytes, index: bigint, size: bigint, path: Bytes[]) {
  let [node, used] = [leaf, 0];
  for (let at = index, last = size - 1n; last > 0n; at /= 2n, last /= 2n) {
    if (at % 2n === 0n && at === last) continue; // a level's last node, with no sibling
    const sibling = path[used++];
    if (sibling?.length !== 32) return undefined;
    node = await (at % 2n ? sha256([1], sibling, node) : sha256([1], node, sibling));
  }
  return index < size && used === path.length ? node : undefined;
}

/** Whether this note is of the key's log, and is signed by it (c2sp.org/signed-note). */
async function isCheckpoint(note: string, signatures: string, logKey: string) {
  const [, name, encoded = ""] = /^([^+]+)\+[^+]+\+(.+)$/.exec(logKey.trim()) ?? [];
  const key = attempt(() => fromBase64(encoded)); // a byte for the algorithm, then the key
  if (key?.length !== 33) {
    throw new ProbelogError("The log key is malformed. Give the text of /log/vkey.");
  }
  const keyId = (await sha256(utf8(`${name}\n`), key)).slice(0, 4);
  const prefix = `— ${name} `;
  const ours = signatures
    .split("\n")
    .filter((line) => line.startsWith(prefix))
    .map((line) => attempt(() => fromBase64(line.slice(prefix.length))))
    .find((signature) => keyId.every((byte, at) => signature?.[at] === byte));
  return note.startsWith(`${name}\n`) && signs(key.slice(1), note, ours?.slice(4));
}

async function signs(key: Bytes, text: string, signature: Bytes | undefined) {
  if (signature?.length !== 64) return false;
  const imported = await crypto.subtle.importKey("raw", key, "Ed25519", false, ["verify"]);
  return crypto.subtle.verify("Ed25519", imported, signature, utf8(text));
}

async function sha256(...parts: Iterable<number>[]): Promise<Bytes> {
  const joined = Uint8Array.from(parts.flatMap((part) => [...part]));
  return new Uint8Array(await crypto.subtle.digest("SHA-256", joined));
}
