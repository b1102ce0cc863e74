# pragma version ~=0.4.3
# pragma evm-version shanghai
"""
@notice An ERC-1271 wallet: it has signed whatever its owner's key has signed.
"""

owner: public(address)


@deploy
def __init__(owner: address):
    assert owner != empty(address), "no owner"
    self.owner = owner


@external
@view
def isValidSignature(digest: bytes32, signature: Bytes[1024]) -> bytes4:
    if len(signature) == 65:
        v: uint8 = convert(slice(signature, 64, 1), uint8)
        if ecrecover(digest, v, extract32(signature, 0), extract32(signature, 32)) == self.owner:
            return 0x1626ba7e
    return 0xffffffff
