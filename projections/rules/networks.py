"""Networks as CAIP-2 ids, and addresses as each chain compares them."""

import re

from ledger.events import tokens
from ledger.events.tokens import Address, Network

BASE, BASE_USDC = tokens.BASE_TOKEN.network, tokens.BASE_TOKEN.asset
SOLANA = Network("solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp")
USDC_DECIMALS = tokens.USDC_DECIMALS
MAX_PRICE = 10**18 - 1  # atomic units; a database's integers hold no more digits

NETWORK_IDS: dict[str, str] = {
    "abstract": "eip155:2741",
    "abstract-testnet": "eip155:11124",
    "arbitrum": "eip155:42161",
    "arbitrum-sepolia": "eip155:421614",
    "avalanche": "eip155:43114",
    "avalanche-fuji": "eip155:43113",
    "base": BASE,
    "base-sepolia": "eip155:84532",
    "bsc": "eip155:56",
    "celo": "eip155:42220",
    "ethereum": "eip155:1",
    "iotex": "eip155:4689",
    "monad": "eip155:143",
    "optimism": "eip155:10",
    "optimism-sepolia": "eip155:11155420",
    "peaq": "eip155:3338",
    "polygon": "eip155:137",
    "polygon-amoy": "eip155:80002",
    "sei": "eip155:1329",
    "sei-testnet": "eip155:1328",
    "sepolia": "eip155:11155111",
    "solana": SOLANA,
    "solana-devnet": "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1",
    "solana-testnet": "solana:4uhcVJyU9pJkvQyS88uRDiswHXSCkY3z",
    "xlayer": "eip155:196",
}
TEST_NETWORKS = frozenset(
    caip2
    for name, caip2 in NETWORK_IDS.items()
    if name.endswith(("sepolia", "testnet", "devnet", "fuji", "amoy"))
) | {
    f"eip155:{chain_id}"
    for chain_id in (
        *(51, 2201, 10143, 31611, 5042002, 11142220),  # XDC, Stable, Monad, Mezo, Arc and Celo
        *(300, 998, 1301, 4801, 14601),  # ZKsync, HyperEVM, Unichain, World Chain and Sonic
        *(59141, 98867, 763373),  # Linea, Plume and Ink
    )
}
_USDC = {
    NETWORK_IDS[name]: address
    for name, address in {
        "arbitrum": "0xaf88d065e77c8cc2239327c5edb3a432268e5831",
        "arbitrum-sepolia": "0x75faf114eafb1bdbe2f0316df893fd58ce46aa4d",
        "avalanche": "0xb97ef9ef8734c71904d8002f8b6bc66dd9c48a6e",
        "base": BASE_USDC,
        "base-sepolia": "0x036cbd53842c5426634e7929541ec2318f3dcf7e",
        "celo": "0xceba9300f2b948710d2653dd7b07f33a8b32118c",
        "ethereum": "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48",
        "monad": "0x754704bc059f8c67012fed69bc8a327a5aafb603",
        "polygon": "0x3c499c542cef5e3811e1192ce70d8cc03d5c3359",
        "sei": "0xe15fc38f6d8c56af07bbcbe3baf5708a2bf42392",
        "sei-testnet": "0x4fcf1784b31630811181f670aea7a7bef803eaed",
        "solana": "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v",
        "solana-devnet": "4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU",
        "solana-testnet": "4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU",
    }.items()
}
_ALIASES = {
    "arbitrum-one": "arbitrum",
    "bnb": "bsc",
    "ethereum-sepolia": "sepolia",
    "x-layer": "xlayer",
}
_NAMES = {caip2: name for name, caip2 in NETWORK_IDS.items()}
_BY_LOWER_ID = {caip2.lower(): caip2 for caip2 in _NAMES}
BASE58 = "[1-9A-HJ-NP-Za-km-z]"
_BASE58_DIGITS = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_EVM_ADDRESS = re.compile(r"0[xX][0-9a-fA-F]{40}")


def normalise_network(spelling: str) -> Network:
    """An unknown network keeps its name."""
    spelling = spelling.strip()
    lower = spelling.lower()
    if lower in _BY_LOWER_ID or re.fullmatch(r"eip155:[0-9]+", lower):
        return Network(_BY_LOWER_ID.get(lower, lower))
    name = re.sub(r"[\s_:]+", "-", lower).removesuffix("-beta").removesuffix("-mainnet")
    unknown = spelling if ":" in spelling else lower
    return Network(NETWORK_IDS.get(_ALIASES.get(name, name), unknown))


def network_name(network: str) -> str:
    """The short name that people know, where there is one."""
    return _NAMES.get(network, network)


def network_title(network: str) -> str:
    """Its name within a sentence, such as Base Sepolia."""
    return _NAMES[network].replace("-", " ").title() if network in _NAMES else network


def is_evm_network(network: str) -> bool:
    return re.fullmatch("eip155:[1-9][0-9]{0,15}", network) is not None


def is_test_network(network: str) -> bool:
    """True for the known ones, whose money is worth nothing."""
    return network in TEST_NETWORKS


def usdc_on(network: str) -> str | None:
    """USDC's address, where we know it."""
    return _USDC.get(network)


def is_usdc(network: str, asset: str) -> bool:
    """True for USDC on the networks where we know its address. We know no other token's worth."""
    return _USDC.get(network) in (asset, asset.lower())


def in_whole_usdc(atomic: int | None) -> float | None:
    return None if atomic is None else atomic / 10**USDC_DECIMALS


def is_evm_address(text: str) -> bool:
    return _EVM_ADDRESS.fullmatch(text) is not None


def is_solana_address(text: str) -> bool:
    """32 bytes in base58, which writes each leading zero byte as a 1."""
    if not re.fullmatch(f"{BASE58}{{32,44}}", text):
        return False
    digits = text.lstrip("1")
    number = sum(_BASE58_DIGITS.index(one) * 58**place for place, one in enumerate(digits[::-1]))
    return len(text) - len(digits) + (int(number).bit_length() + 7) // 8 == 32


def is_address(text: str, network: str) -> bool:
    """Whether it has the form of one on this network."""
    return is_solana_address(text) if network.startswith("solana:") else is_evm_address(text)


def wallet_spelled(typed: str) -> Address | None:
    """An address on an EVM chain or on Solana, as its chain compares it. None for other text."""
    known = is_evm_address(typed := typed.strip()) or is_solana_address(typed)
    return normalise_address(typed, BASE) if known else None


def normalise_address(address: str, network: str) -> Address:
    """Only EVM addresses are case-insensitive: lowering a base58 one names another account."""
    evm = not network.startswith("solana") and is_evm_address(address)
    return Address(address.lower() if evm else address)


def normalise_transaction(tx_hash: str) -> str:
    """A hash in hex goes to lower case. Solana's ids are base58, and stay as they are."""
    return tx_hash.lower() if tx_hash[:2] in ("0x", "0X") else tx_hash
