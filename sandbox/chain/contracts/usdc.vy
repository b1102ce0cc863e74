# pragma version ~=0.4.3
# pragma evm-version shanghai
"""
@notice An ERC-20 token with EIP-3009, under USDC's domain until `describe` gives another.
        Anyone may mint.
@dev No constructor, so the runtime code can be placed at any address. The revert
     reasons contain the phrases by which facilitators classify a failure.
"""

event Transfer:
    sender: indexed(address)
    receiver: indexed(address)
    value: uint256

event Approval:
    owner: indexed(address)
    spender: indexed(address)
    value: uint256

event AuthorizationUsed:
    authorizer: indexed(address)
    nonce: indexed(bytes32)

event AuthorizationCanceled:
    authorizer: indexed(address)
    nonce: indexed(bytes32)

interface ContractWallet:
    def isValidSignature(digest: bytes32, signature: Bytes[65]) -> bytes4: view

symbol: public(constant(String[4])) = "USDC"
version: public(constant(String[1])) = "2"

DOMAIN_TYPE: constant(bytes32) = keccak256("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)")
TRANSFER_TYPE: constant(bytes32) = keccak256("TransferWithAuthorization(address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,bytes32 nonce)")
CANCEL_TYPE: constant(bytes32) = keccak256("CancelAuthorization(address authorizer,bytes32 nonce)")
VERSION_HASH: constant(bytes32) = keccak256("2")
ERC1271_VALID: constant(bytes4) = 0x1626ba7e
HALF_CURVE_ORDER: constant(uint256) = 57896044618658097711785492504343953926418782139537452191302581570759080747168

totalSupply: public(uint256)
balanceOf: public(HashMap[address, uint256])
allowance: public(HashMap[address, HashMap[address, uint256]])
authorizationState: public(HashMap[address, HashMap[bytes32, bool]])
described_name: String[32]
described_decimals: uint8


@view
def _name() -> String[32]:
    return "USD Coin" if len(self.described_name) == 0 else self.described_name


@view
def _domain() -> bytes32:
    return keccak256(abi_encode(DOMAIN_TYPE, keccak256(self._name()), VERSION_HASH, chain.id, self))


def _use_nonce(signer: address, nonce: bytes32, message: bytes32, v: uint8, r: bytes32, s: bytes32):
    assert not self.authorizationState[signer][nonce], "authorization is used or canceled"
    digest: bytes32 = keccak256(concat(b"\x19\x01", self._domain(), message))
    if signer.is_contract:
        signature: Bytes[65] = concat(r, s, convert(v, bytes1))
        assert staticcall ContractWallet(signer).isValidSignature(digest, signature) == ERC1271_VALID, "invalid signature"
    else:
        assert convert(s, uint256) <= HALF_CURVE_ORDER, "invalid signature"
        assert signer != empty(address) and ecrecover(digest, v, r, s) == signer, "invalid signature"
    self.authorizationState[signer][nonce] = True


def _move(sender: address, receiver: address, amount: uint256):
    assert receiver != empty(address), "transfer to the zero address"
    held: uint256 = self.balanceOf[sender]
    assert held >= amount, "transfer amount exceeds balance"
    self.balanceOf[sender] = unsafe_sub(held, amount)
    self.balanceOf[receiver] += amount
    log Transfer(sender=sender, receiver=receiver, value=amount)


@external
@view
def DOMAIN_SEPARATOR() -> bytes32:
    return self._domain()


@external
@view
def name() -> String[32]:
    return self._name()


@external
@view
def decimals() -> uint8:
    return 6 if len(self.described_name) == 0 else self.described_decimals


@external
def describe(name: String[32], decimals: uint8):
    self.described_name = name
    self.described_decimals = decimals


@external
def mint(receiver: address, amount: uint256):
    self.totalSupply += amount
    self.balanceOf[receiver] += amount
    log Transfer(sender=empty(address), receiver=receiver, value=amount)


@external
def transfer(receiver: address, amount: uint256) -> bool:
    self._move(msg.sender, receiver, amount)
    return True


@external
def approve(spender: address, amount: uint256) -> bool:
    self.allowance[msg.sender][spender] = amount
    log Approval(owner=msg.sender, spender=spender, value=amount)
    return True


@external
def transferFrom(sender: address, receiver: address, amount: uint256) -> bool:
    self.allowance[sender][msg.sender] -= amount
    self._move(sender, receiver, amount)
    return True


@external
def transferWithAuthorization(
    sender: address, receiver: address, amount: uint256, validAfter: uint256, validBefore: uint256,
    nonce: bytes32, v: uint8, r: bytes32, s: bytes32,
):
    assert block.timestamp > validAfter, "authorization is not yet valid"
    assert block.timestamp < validBefore, "authorization is expired"
    message: bytes32 = keccak256(abi_encode(TRANSFER_TYPE, sender, receiver, amount, validAfter, validBefore, nonce))
    self._use_nonce(sender, nonce, message, v, r, s)
    log AuthorizationUsed(authorizer=sender, nonce=nonce)
    self._move(sender, receiver, amount)


@external
def cancelAuthorization(authorizer: address, nonce: bytes32, v: uint8, r: bytes32, s: bytes32):
    self._use_nonce(authorizer, nonce, keccak256(abi_encode(CANCEL_TYPE, authorizer, nonce)), v, r, s)
    log AuthorizationCanceled(authorizer=authorizer, nonce=nonce)
