// Checks an entry's inclusion proof (RFC 9162, section 2.1.3.2) and its checkpoint's signature
// (c2sp.org/signed-note), with nothing but WebCrypto.

class Refused extends Error {}

const utf8 = (text) => new TextEncoder().encode(text);
const hex = (bytes) => [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");

function need(condition, otherwise) {
  if (!condition) throw new Refused(otherwise);
}

function base64(text) {
  need(/^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$/.test(text), "A line is not base64.");
  need(btoa(atob(text)) === text, "A line is not canonical base64.");
  return Uint8Array.from(atob(text), (char) => char.charCodeAt(0));
}

async function sha256(...parts) {
  const bytes = Uint8Array.from(parts.flatMap((part) => [...part]));
  return new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
}

async function rootOf(entry, index, size, path) {
  need(index < size, "The entry's index is past the end of the tree.");
  let [node, last, hash] = [index, size - 1n, await sha256([0], entry)];
  for (const sibling of path) {
    need(last > 0n, "The proof has too many hashes.");
    if (node & 1n || node === last) {
      hash = await sha256([1], sibling, hash);
      while (!(node & 1n) && node > 0n) [node, last] = [node >> 1n, last >> 1n];
    } else {
      hash = await sha256([1], hash, sibling);
    }
    [node, last] = [node >> 1n, last >> 1n];
  }
  need(last === 0n, "The proof has too few hashes.");
  return hash;
}

async function checkSignature(text, lines, vkey) {
  const [, name, id, encoded] = /^([^+\s]+)\+([0-9a-f]{8})\+(\S+)$/.exec(vkey.trim()) ?? [];
  need(name, "The key does not look like NAME+1a2b3c4d+BASE64.");
  const typed = base64(encoded);
  need(typed.length === 33 && typed[0] === 1, "The key is not an Ed25519 key.");
  need(hex(await sha256(utf8(`${name}\n`), typed)).startsWith(id), "The key does not match its id.");
  need(text.startsWith(`${name}\n`), "The checkpoint is for another log.");
  const signature = lines
    .filter((line) => line.startsWith(`— ${name} `))
    .map((line) => base64(line.slice(name.length + 3)))
    .find((bytes) => hex(bytes).startsWith(id));
  need(signature, "The checkpoint is not signed by this key.");
  const key = await crypto.subtle.importKey("raw", typed.slice(1), "Ed25519", false, ["verify"]);
  const signed = await crypto.subtle.verify("Ed25519", key, signature.slice(4), utf8(text));
  need(signed, "The checkpoint's signature is wrong.");
}

async function check(seq, entry, proof, vkey) {
  const [head, body = "", signatures = ""] = proof.split("\n\n");
  const [format, index, ...path] = head.split("\n");
  const [, size = "", root = ""] = body.split("\n");
  need(format === "c2sp.org/tlog-proof@v1" && /^[1-9][0-9]*$/.test(size), "This is not a proof.");
  need(index === `index ${seq}`, "The proof is for another entry.");
  const reached = hex(await rootOf(utf8(entry), BigInt(seq), BigInt(size), path.map(base64)));
  need(reached === hex(base64(root)), "These bytes and hashes do not lead to the signed root.");
  await checkSignature(`${body}\n`, signatures.split("\n"), vkey);
  const entries = BigInt(size).toLocaleString("en");
  return `This entry is among the ${entries} under the root ${reached.slice(0, 12)}…, which the log's key signed.`;
}

const form = document.querySelector("#proof");
const { entry, proof, key, tamper } = form.elements;
let runs = 0;

async function show() {
  const run = ++runs;
  let said;
  try {
    const found = await check(form.dataset.seq, entry.value, proof.value, key.value);
    said = ["is-pass", "Verified in your browser.", found];
  } catch (error) {
    said = error instanceof Refused
      ? ["is-fail", "Refused.", error.message]
      : ["", "Not checked.", "That takes HTTPS and a browser with Ed25519. Use the commands below."];
  }
  if (run !== runs) return;
  const [result, lead] = [form.querySelector("#result"), document.createElement("strong")];
  lead.textContent = said[1];
  result.className = `result ${said[0]}`;
  result.replaceChildren(lead, ` ${said[2]}`);
}

tamper.addEventListener("click", () => {
  const lines = proof.defaultValue.split("\n");
  lines[2] = (lines[2].startsWith("A") ? "B" : "A") + lines[2].slice(1);
  proof.value = lines.join("\n");
  form.querySelector("details").open = true;
  show();
});
form.addEventListener("input", show);
form.addEventListener("reset", () => setTimeout(show));
form.addEventListener("submit", (event) => event.preventDefault());
form.querySelector(".actions").hidden = false;
show();
