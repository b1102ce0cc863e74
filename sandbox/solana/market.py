"""Joins a cluster to the economy: a funded buyer, the official facilitator, and sellers' terms."""

from dataclasses import dataclass, replace

from x402 import x402FacilitatorSync
from x402.mechanisms.svm.exact.register import register_exact_svm_facilitator
from x402.mechanisms.svm.signers import FacilitatorKeypairSigner
from yarl import URL

from sandbox.solana import usdc
from sandbox.solana.cluster import Cluster
from sandbox.solana.rpc import MAINNET, Rpc, decoded
from sandbox.terms import Terms

NETWORKS = {1: "solana", 2: f"solana:{MAINNET[:32]}"}
BUYER = usdc.keypair("buyer")
FEE_PAYER = usdc.keypair("facilitator")


class FeePayer(FacilitatorKeypairSigner):
    """The SDK's signer, wired straight to the cluster, so that sellers settle while the buyer's
    node is down."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(FEE_PAYER)
        self._cluster = cluster

    def simulate_transaction(self, tx_base64: str, network: str) -> None:
        if error := self._cluster.simulate(decoded(tx_base64)):
            raise RuntimeError(f"Simulation failed: {error}")

    def send_transaction(self, tx_base64: str, network: str) -> str:
        return self._cluster.send(decoded(tx_base64)).id

    def confirm_transaction(self, signature: str, network: str, timeout_seconds: int = 0) -> None:
        if error := self._cluster.landed[signature].error:
            raise RuntimeError(f"Transaction failed: {error}")


@dataclass
class Solana:
    cluster: Cluster
    rpc: Rpc
    rpc_url: str
    wallet_key: str = str(BUYER)
    wallet_address: str = str(BUYER.pubkey())
    mint: str = str(usdc.MINT)

    def settings(self) -> str:
        """Its table for `probelog.toml`."""
        return (
            f'[[chains]]\nnetwork = "solana"\nrpc_url = "{self.rpc_url}"\n'
            f'token = "{self.mint}"\ndecimals = {usdc.DECIMALS}\n'
        )

    def terms(self, terms: Terms) -> Terms:
        """The same terms on Solana, to a payee of their host's, whose token account is opened."""
        payee = usdc.keypair(URL(terms.url).host or "").pubkey()
        usdc.mint(self.cluster, payee, 0)
        extra = {"feePayer": str(FEE_PAYER.pubkey())} | (terms.extra or {})
        network = NETWORKS[terms.version]
        return replace(terms, network=network, asset=self.mint, pay_to=str(payee), extra=extra)

    def balance(self) -> int:
        """The buyer's USDC. It has no SOL, so it could pay no fee."""
        return usdc.balance(self.cluster, BUYER.pubkey())


def start_cluster(facilitator: x402FacilitatorSync, funds: int, funded_ago_s: int) -> Cluster:
    cluster = Cluster()
    usdc.issue(cluster)
    usdc.give_sol(cluster, FEE_PAYER.pubkey())
    cluster.lag_s = funded_ago_s
    usdc.mint(cluster, BUYER.pubkey(), funds)
    cluster.lag_s = 0
    register_exact_svm_facilitator(facilitator, FeePayer(cluster), NETWORKS[2])
    return cluster
