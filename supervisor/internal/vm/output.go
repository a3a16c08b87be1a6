package vm

import (
	"encoding/json"
	"errors"
	"io"
	"time"

	"quoll/internal/ipc/link"
	"quoll/internal/journal"
	"quoll/internal/vmdir"
	"quoll/schemas/output"
)

// storeOutput appends a line to the file at path for each chunk that vmmd sends, until the link ends.
// A chunk's data is the guest's. It is stored as base64, and never parsed.
func storeOutput(vmmdLink io.ReadWriter, path string) error {
	wire := link.NewWire(vmmdLink, int(output.MaxMessage))
	for {
		chunk, err := output.ChunkCodec.Receive(wire)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		line := vmdir.OutputLine{
			Version: vmdir.OutputVersion,
			Time:    time.Now().UTC(),
			Stream:  "stdout",
			Data:    chunk.Data,
		}
		if chunk.Stderr {
			line.Stream = "stderr"
		}
		// A full disk loses this line only. An encoder would remember the failure, so each line has its own.
		_ = json.NewEncoder(journal.File(path)).Encode(line)
	}
}
