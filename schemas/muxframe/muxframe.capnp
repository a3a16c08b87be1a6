@0x99d929b1755596f5;

using Go = import "/go.capnp";
$Go.package("muxframe");
$Go.import("quoll/schemas/muxframe");

# Many byte streams on one wire, each with flow control of its own, so that a
# stalled stream holds up no other and a peer cannot make us buffer without
# bound. It carries agent.capnp and intercept.capnp.
#
# A peer that breaks a rule below loses the whole wire.

struct Frame {
  stream @0 :UInt32;
  # One side opens odd numbers and the other even ones.

  union {
    open @1 :Void;
    # Each side starts with 8 KiB of credit. A guest may never open a stream.

    data @2 :Data;
    # At most 64 KiB, and no more than the sender has credit for.

    credit @3 :UInt32;
    # The sender has room for this many more bytes. That may be more or less
    # than it has consumed, but unused credit never comes to over 256 KiB.

    finish @4 :Void;
    # The sender will send no more data, but still reads.

    close @5 :Void;
    # The sender will neither send nor read.
  }
}
