// Has the visitor's wallet (EIP-1193) sign the message on the page, and sends the form.

const form = document.querySelector("#signing");
const button = form.elements["wallet-sign"];
const status = form.querySelector("[role=status]");

async function sign() {
  if (!window.ethereum) throw new Error("This browser has no wallet. Paste a signature below.");
  const accounts = await window.ethereum.request({ method: "eth_requestAccounts" });
  const wanted = form.dataset.wallet.trim().toLowerCase();
  const account = accounts.find((one) => !wanted || one.toLowerCase() === wanted);
  if (!account) throw new Error(`Switch your wallet to ${wanted}, and try again.`);
  const bytes = new TextEncoder().encode(form.querySelector("#message").textContent);
  const message = `0x${[...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
  return window.ethereum.request({ method: "personal_sign", params: [message, account] });
}

button.addEventListener("click", async () => {
  button.disabled = true; // or a double click asks the wallet twice
  try {
    form.elements.signature.value = await sign();
    form.requestSubmit();
  } catch (error) {
    status.textContent = error.message;
  }
  button.disabled = false;
});
button.parentElement.hidden = false;
