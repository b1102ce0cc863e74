/** Proofs against other people's data. `make interop` checks those of a served Probelog. */

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { fromBase64, toBase64 } from "../src/bytes.js";
import { Unverified, verifyInclusion, verifySigned } from "../src/index.js";
import { rootOf } from "../src/signatures.js";
import { KEY, signed } from "./parties.js";

const DATA = "../../../shared/data/tlog";
const skip = !existsSync(DATA) && "the real data is not beside this checkout";
const read = (name: string) => readFileSync(`${DATA}/${name}`, "utf8");

test("a payload verifies under each spelling of the key, and not once it is changed", async () => {
  const answer = signed({ said: "é" });
  const middle = KEY.split("\n")[1] ?? "";
  for (const key of [KEY, KEY.replaceAll("\n", "\\n"), `\ufeff${middle}\r\n`, middle.slice(16)]) {
    assert.deepEqual(await verifySigned(answer, key), { said: "é" });
  }
  for (const change of [{ signed_payload: "{}" }, { signature: "!" }, { signature: null }]) {
    await assert.rejects(verifySigned({ ...answer, ...change }, KEY), Unverified);
  }
});

test("the RFC 6962 inclusion vectors", { skip }, async () => {
  // Indexes are quoted, since some are too large for a number.
  const vectors = JSON.parse(read("rfc6962-inclusion.json").replace(/": (\d+)/g, '": "$1"'));
  for (const [name, { leafHash, leafIdx, treeSize, proof, root, wantErr }] of Object.entries<any>(
    vectors,
  )) {
    const leaf = fromBase64(leafHash ?? "");
    if (leaf.length !== 32) continue; // the client hashes the leaf itself
    const found = await rootOf(
      leaf,
      BigInt(leafIdx),
      BigInt(treeSize),
      (proof ?? []).map(fromBase64),
    );
    assert.equal(found !== undefined && toBase64(found) === root, !wantErr, name);
  }
});

test("each entry of a Tessera log is proved, and no changed proof passes", { skip }, async () => {
  const [logKey, checkpoint] = [read("tessera-log.vkey"), read("tessera-log/checkpoint")];
  const bundle = readFileSync(`${DATA}/tessera-log/tile/entries/000.p/15`);
  const entries: Buffer[] = [];
  for (let at = 0; at < bundle.length; at += 2 + bundle.readUInt16BE(at)) {
    entries.push(bundle.subarray(at + 2, at + 2 + bundle.readUInt16BE(at)));
  }
  const half = (of: Buffer[]) => 2 ** Math.ceil(Math.log2(of.length) - 1);
  const hash = (of: Buffer[]): Buffer => {
    const parts = of.length > 1 ? [hash(of.slice(0, half(of))), hash(of.slice(half(of)))] : of;
    return createHash("sha256")
      .update(Buffer.concat([Buffer.of(parts.length - 1), ...parts]))
      .digest();
  };
  const path = (index: number, of: Buffer[]): string => {
    if (of.length === 1) return "";
    const [left, right] = [of.slice(0, half(of)), of.slice(half(of))];
    const [own, other] = index < left.length ? [left, right] : [right, left];
    return `${path(index % left.length, own)}${hash(other).toString("base64")}\n`;
  };
  assert.equal(entries.length, 15);
  for (const [index, entry] of entries.entries()) {
    const proof = `c2sp.org/tlog-proof@v1\nindex ${index}\n${path(index, entries)}\n${checkpoint}`;
    assert.equal(await verifyInclusion(entry, proof, logKey), index);
    await assert.rejects(verifyInclusion(entry.subarray(1), proof, logKey), Unverified);
    const changes = [
      [`index ${index}`, `index ${index ^ 1}`],
      ["\n15\n", "\n16\n"],
      ["ewI=", "ewE="],
      ["@v1", "@v2"],
    ] as const;
    for (const [from, to] of changes) {
      await assert.rejects(verifyInclusion(entry, proof.replace(from, to), logKey), Unverified);
    }
  }
});
