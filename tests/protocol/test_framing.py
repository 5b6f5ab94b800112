import itertools

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.errors import DaemonError
from protocol.messages.framing import Call, Unframer, frame, raw

CALLS = st.builds(Call, st.integers(0, 2**63), st.none() | st.text(), st.binary(max_size=300).map(raw))
CUTS = st.lists(st.integers(0, 1500)).map(sorted)


def pieces(data, cuts):
    return [data[start:end] for start, end in itertools.pairwise([0, *cuts, None])]


@given(st.lists(CALLS, max_size=6), CUTS)
def test_frames_come_back_whole_however_the_stream_is_cut(calls, cuts):
    unframer = Unframer()
    bodies = [body for piece in pieces(b"".join(map(frame, calls)), cuts) for body in unframer.feed(piece)]
    assert [msgspec.msgpack.decode(body, type=Call) for body in bodies] == calls


@given(CALLS)
def test_a_frame_that_lacks_a_byte_is_held_back(call):
    assert list(Unframer().feed(frame(call)[:-1])) == []


@given(st.lists(st.sampled_from([b"\0", b"\0\0\0", b"\1", b"\5", b"\xff"])).map(b"".join), CUTS)
def test_noise_gives_the_same_frames_or_the_same_refusal_however_it_is_cut(noise, cuts):
    def read(chunks):
        unframer, seen = Unframer(limit=300), []
        try:
            for chunk in chunks:
                seen.extend(unframer.feed(chunk))
        except DaemonError as error:
            seen.append(str(error))
        return seen

    assert read(pieces(noise, cuts)) == read([noise])


def test_a_frame_over_the_limit_is_refused_from_its_header_alone():
    assert list(Unframer(limit=2).feed(b"\0\0\0\2ab")) == [b"ab"]
    with pytest.raises(DaemonError, match="3 bytes is over the limit of 2"):
        list(Unframer(limit=2).feed(b"\0\0\0\3"))


def test_a_reader_that_stops_after_one_frame_loses_none():
    unframer = Unframer()
    assert next(unframer.feed(b"\0\0\0\1a\0\0\0\1b")) == b"a"
    assert list(unframer.feed(b"")) == [b"b"]
