import pytest
from nacl.signing import SigningKey

from ledger.checkpoints import Checkpoint
from ledger.errors import BadNote
from ledger.notes import Note, Signer, Verifier

OURS = Signer("log.test/a", SigningKey(bytes(32)))
OTHER = Signer("witness.test", SigningKey(bytes([1]) * 32))
HEAD = Checkpoint("log.test/a", 41, bytes(range(32)))


def test_the_specifications_example_verifies_and_a_changed_one_does_not(shared_data):
    folder = shared_data / "tlog/signed-note"
    vkey, note = (folder / "c2sp-example.vkey").read_text(), (folder / "c2sp-example.note")
    verifier = Verifier.parse(vkey)
    verifier.verify(Note.parse(note.read_bytes()))
    assert (verifier.vkey, str(Note.parse(note.read_bytes()))) == (vkey.strip(), note.read_text())
    with pytest.raises(BadNote, match="wrong"):
        verifier.verify(Note.parse(note.read_text().replace("an example", "another")))


def test_signatures_by_unknown_keys_are_skipped_and_kept():
    note = HEAD.signed_by(OTHER, OURS)
    assert Checkpoint.verified(note, OURS.verifier) == HEAD
    assert str(Note.parse(note)) == note
    with pytest.raises(BadNote, match="not signed by"):
        Checkpoint.verified(HEAD.signed_by(OTHER), OURS.verifier)


def test_a_checkpoint_for_another_origin_is_refused():
    with pytest.raises(BadNote, match="is for"):
        Checkpoint.verified(HEAD.signed_by(OTHER), OTHER.verifier)


def test_no_single_changed_byte_leaves_a_checkpoint_valid():
    note = HEAD.signed_by(OURS).encode()
    for at in range(len(note)):
        with pytest.raises(BadNote):
            Checkpoint.verified(note[:at] + bytes([note[at] ^ 1]) + note[at + 1 :], OURS.verifier)


def test_a_key_whose_base64_holds_a_plus_sign_parses():
    signers = (Signer("a", SigningKey(bytes([n]) * 32)) for n in range(99))
    verifier = next(s.verifier for s in signers if s.verifier.vkey.count("+") > 2)
    assert Verifier.parse(verifier.vkey) == verifier
