// Loaded first in every Node process here, because the SDKs default to public hosts.
const realFetch = globalThis.fetch;

globalThis.fetch = (input, init) => {
  const { hostname } = new URL(input.url ?? input);
  if (hostname !== "127.0.0.1") throw new Error(`Only loopback may be reached, not ${hostname}.`);
  return realFetch(input, init);
};
