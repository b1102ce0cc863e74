# pragma version ~=0.4.3
# pragma evm-version shanghai
"""
@notice The part of ERC-8004's Identity Registry that readers use, and enough to fill it.
"""

event Transfer:
    sender: indexed(address)
    receiver: indexed(address)
    tokenId: indexed(uint256)

event Registered:
    agentId: indexed(uint256)
    agentURI: String[512]
    owner: indexed(address)

event URIUpdated:
    agentId: indexed(uint256)
    newURI: String[512]
    updatedBy: indexed(address)

name: public(constant(String[13])) = "AgentIdentity"
symbol: public(constant(String[5])) = "AGENT"

balanceOf: public(HashMap[address, uint256])
getAgentWallet: public(HashMap[uint256, address])
owners: HashMap[uint256, address]
uris: HashMap[uint256, String[512]]
nextId: uint256


@view
def _owner(agentId: uint256) -> address:
    owner: address = self.owners[agentId]
    if owner == empty(address):
        raw_revert(abi_encode(agentId, method_id=method_id("ERC721NonexistentToken(uint256)")))
    return owner


@external
@view
def ownerOf(tokenId: uint256) -> address:
    return self._owner(tokenId)


@external
@view
def tokenURI(tokenId: uint256) -> String[512]:
    owner: address = self._owner(tokenId)
    return self.uris[tokenId]


@external
def register(agentURI: String[512] = "") -> uint256:
    agentId: uint256 = self.nextId
    self.nextId = agentId + 1
    self.owners[agentId] = msg.sender
    self.getAgentWallet[agentId] = msg.sender
    self.uris[agentId] = agentURI
    self.balanceOf[msg.sender] += 1
    log Transfer(sender=empty(address), receiver=msg.sender, tokenId=agentId)
    log Registered(agentId=agentId, agentURI=agentURI, owner=msg.sender)
    return agentId


@external
def setAgentURI(agentId: uint256, newURI: String[512]):
    assert self._owner(agentId) == msg.sender, "not the owner"
    self.uris[agentId] = newURI
    log URIUpdated(agentId=agentId, newURI=newURI, updatedBy=msg.sender)


@external
def unsetAgentWallet(agentId: uint256):
    assert self._owner(agentId) == msg.sender, "not the owner"
    self.getAgentWallet[agentId] = empty(address)


@external
def transferFrom(sender: address, receiver: address, tokenId: uint256):
    assert self._owner(tokenId) == sender and sender == msg.sender, "not the owner"
    assert receiver != empty(address), "transfer to the zero address"
    self.owners[tokenId] = receiver
    # The old owner's wallet says nothing about the new owner.
    self.getAgentWallet[tokenId] = empty(address)
    self.balanceOf[sender] -= 1
    self.balanceOf[receiver] += 1
    log Transfer(sender=sender, receiver=receiver, tokenId=tokenId)
