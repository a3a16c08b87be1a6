@0xcbdccf40da2f366a;

using Go = import "/go.capnp";
$Go.package("terminal");
$Go.import("quoll/schemas/terminal");

# The wire between the quoll command and the terminal filter, which answers
# each Chunk with one Filtered. The filter holds no terminal. Whoever takes it
# over can have anything written to the user's, and cannot read it.

struct Chunk $Go.name("ChunkMsg") {
  # A piece of a command's output, cut anywhere.

  data @0 :Data;

  stderr @1 :Bool;
  # Each stream is parsed by itself.

  queries @2 :Bool;
  # The terminal's answers go to the command, so it may ask questions.
}

struct Filtered $Go.name("FilteredMsg") {
  drawn @0 :Data;
  # Whole characters and whole sequences, so that two streams cannot be joined
  # into a sequence that neither holds.

  clipboard @1 :Data;
  # The last sequence in the chunk that writes the clipboard. The quoll command
  # decides whether it is sent.
}
