# pragma version ~=0.4.3
# pragma evm-version shanghai
"""
@notice The part of ERC-8004's Reputation Registry that readers use, and enough to fill it.
"""

interface Identity:
    def ownerOf(tokenId: uint256) -> address: view

event NewFeedback:
    agentId: indexed(uint256)
    clientAddress: indexed(address)
    feedbackIndex: uint64
    value: int128
    valueDecimals: uint8
    indexedTag1: indexed(String[32])
    tag1: String[32]
    tag2: String[32]
    endpoint: String[256]
    feedbackURI: String[256]
    feedbackHash: bytes32

event FeedbackRevoked:
    agentId: indexed(uint256)
    clientAddress: indexed(address)
    feedbackIndex: indexed(uint64)

struct Feedback:
    score: int128
    places: uint8
    tag1: String[32]
    tag2: String[32]
    revoked: bool

MAX_ENTRIES: constant(uint256) = 256
MAX_PER_CLIENT: constant(uint64) = 256
MAX_PLACES: constant(uint8) = 18

getIdentityRegistry: public(constant(address)) = 0x8004A169FB4a3325136EB29fA0ceB6D2e539a432
getLastIndex: public(HashMap[uint256, HashMap[address, uint64]])
feedback: HashMap[uint256, HashMap[address, HashMap[uint64, Feedback]]]
clients: HashMap[uint256, DynArray[address, MAX_ENTRIES]]


@pure
def _tagged(entry: Feedback, tag1: String[32], tag2: String[32]) -> bool:
    return (len(tag1) == 0 or tag1 == entry.tag1) and (len(tag2) == 0 or tag2 == entry.tag2)


@pure
def _scale(places: uint8) -> int256:
    return convert(10 ** convert(MAX_PLACES - places, uint256), int256)


@external
def giveFeedback(
    agentId: uint256, score: int128, valueDecimals: uint8, tag1: String[32], tag2: String[32],
    endpoint: String[256], feedbackURI: String[256], feedbackHash: bytes32,
):
    assert valueDecimals <= MAX_PLACES, "too many decimals"
    assert staticcall Identity(getIdentityRegistry).ownerOf(agentId) != msg.sender, "feedback on oneself"
    index: uint64 = self.getLastIndex[agentId][msg.sender] + 1
    assert index <= MAX_PER_CLIENT, "too much feedback"
    if index == 1:
        self.clients[agentId].append(msg.sender)
    self.getLastIndex[agentId][msg.sender] = index
    self.feedback[agentId][msg.sender][index] = Feedback(score=score, places=valueDecimals, tag1=tag1, tag2=tag2, revoked=False)
    log NewFeedback(
        agentId=agentId, clientAddress=msg.sender, feedbackIndex=index, value=score,
        valueDecimals=valueDecimals, indexedTag1=tag1, tag1=tag1, tag2=tag2, endpoint=endpoint,
        feedbackURI=feedbackURI, feedbackHash=feedbackHash,
    )


@external
def revokeFeedback(agentId: uint256, feedbackIndex: uint64):
    assert feedbackIndex > 0 and feedbackIndex <= self.getLastIndex[agentId][msg.sender], "no such feedback"
    assert not self.feedback[agentId][msg.sender][feedbackIndex].revoked, "already revoked"
    self.feedback[agentId][msg.sender][feedbackIndex].revoked = True
    log FeedbackRevoked(agentId=agentId, clientAddress=msg.sender, feedbackIndex=feedbackIndex)


@external
@view
def getClients(agentId: uint256) -> DynArray[address, MAX_ENTRIES]:
    return self.clients[agentId]


@external
@view
def readFeedback(agentId: uint256, clientAddress: address, feedbackIndex: uint64) -> (int128, uint8, String[32], String[32], bool):
    assert feedbackIndex > 0 and feedbackIndex <= self.getLastIndex[agentId][clientAddress], "no such feedback"
    entry: Feedback = self.feedback[agentId][clientAddress][feedbackIndex]
    return entry.score, entry.places, entry.tag1, entry.tag2, entry.revoked


@external
@view
def getSummary(
    agentId: uint256, clientAddresses: DynArray[address, MAX_ENTRIES], tag1: String[32], tag2: String[32],
) -> (uint64, int128, uint8):
    """
    @notice The count, and the mean in the commonest number of decimals. As on Base,
            an empty list of clients is an error, and does not mean everyone.
    """
    assert len(clientAddresses) > 0, "clientAddresses required"
    count: uint64 = 0
    total: int256 = 0
    votes: uint64[19] = empty(uint64[19])
    for client: address in clientAddresses:
        for i: uint64 in range(self.getLastIndex[agentId][client], bound=MAX_PER_CLIENT):
            entry: Feedback = self.feedback[agentId][client][i + 1]
            if not entry.revoked and self._tagged(entry, tag1, tag2):
                count += 1
                total += convert(entry.score, int256) * self._scale(entry.places)
                votes[entry.places] += 1
    if count == 0:
        return 0, 0, 0
    commonest: uint8 = 0
    for places: uint8 in range(19):
        if votes[places] > votes[commonest]:
            commonest = places
    return count, convert(total // convert(count, int256) // self._scale(commonest), int128), commonest


@external
@view
def readAllFeedback(
    agentId: uint256, clientAddresses: DynArray[address, MAX_ENTRIES], tag1: String[32], tag2: String[32], includeRevoked: bool,
) -> (
    DynArray[address, MAX_ENTRIES], DynArray[uint64, MAX_ENTRIES], DynArray[int128, MAX_ENTRIES], DynArray[uint8, MAX_ENTRIES],
    DynArray[String[32], MAX_ENTRIES], DynArray[String[32], MAX_ENTRIES], DynArray[bool, MAX_ENTRIES],
):
    asked: DynArray[address, MAX_ENTRIES] = clientAddresses
    if len(asked) == 0:
        asked = self.clients[agentId]
    authors: DynArray[address, MAX_ENTRIES] = []
    indexes: DynArray[uint64, MAX_ENTRIES] = []
    scores: DynArray[int128, MAX_ENTRIES] = []
    places: DynArray[uint8, MAX_ENTRIES] = []
    firstTags: DynArray[String[32], MAX_ENTRIES] = []
    secondTags: DynArray[String[32], MAX_ENTRIES] = []
    revoked: DynArray[bool, MAX_ENTRIES] = []
    for client: address in asked:
        for i: uint64 in range(self.getLastIndex[agentId][client], bound=MAX_PER_CLIENT):
            entry: Feedback = self.feedback[agentId][client][i + 1]
            if (includeRevoked or not entry.revoked) and self._tagged(entry, tag1, tag2):
                authors.append(client)
                indexes.append(i + 1)
                scores.append(entry.score)
                places.append(entry.places)
                firstTags.append(entry.tag1)
                secondTags.append(entry.tag2)
                revoked.append(entry.revoked)
    return authors, indexes, scores, places, firstTags, secondTags, revoked
