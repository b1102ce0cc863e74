"""ERC-8004 agents and their feedback, and ERC-1271 contract wallets."""

from eth_abi import abi as eth_abi
from eth_utils.address import to_checksum_address

from sandbox.chain.contracts import IDENTITY_REGISTRY, REPUTATION_REGISTRY, bytecode
from sandbox.chain.evm import RevertedError
from sandbox.chain.node import Chain, Mined
from sandbox.chain.wallet import Wallet

GIVE_FEEDBACK = "giveFeedback(uint256,int128,uint8,string,string,string,string,bytes32)"


def register_agent(chain: Chain, owner: Wallet, uri: str = "") -> int:
    """Returns the agent's id. The first is 0."""
    mined = chain.transact(owner, IDENTITY_REGISTRY, "register(string)", uri)
    return int.from_bytes(mined.outcome.output)


def give_feedback(
    chain: Chain, client: Wallet, agent_id: int, value: int, decimals: int = 0, tag: str = ""
) -> Mined:
    arguments = (agent_id, value, decimals, tag, "", "", "", bytes(32))
    return chain.transact(client, REPUTATION_REGISTRY, GIVE_FEEDBACK, *arguments)


def deploy_contract_wallet(chain: Chain, owner: Wallet) -> str:
    """Returns the address of a wallet that accepts its owner's signatures."""
    creation = bytecode("wallet") + eth_abi.encode(["address"], [owner.address])
    outcome = chain.send(owner, None, creation).outcome
    if outcome.created is None:
        raise RevertedError(outcome.output)
    return to_checksum_address(outcome.created)
