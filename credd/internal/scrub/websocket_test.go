package scrub

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// messages puts frames together again. A control frame comes out before the message that it interrupts.
func messages(wire io.Reader) (all []string, _ error) {
	f, message := &frameScrubber{source: bufio.NewReader(wire)}, ""
	for {
		if err := f.readHead(); err != nil {
			return all, err
		}
		var payload bytes.Buffer
		if _, err := io.CopyN(&payload, f.source, int64(f.left)); err != nil {
			return all, err
		}
		text := payload.String()
		if opcode := f.first & opcodeMask; opcode != 0 {
			text = fmt.Sprint(opcode, ":", text)
		}
		if f.first&controlFrame != 0 {
			all = append(all, text)
			continue
		}
		message += text
		if f.first&final != 0 {
			all, message = append(all, message), ""
		}
	}
}

func TestWebSocketMessagesAreScrubbedAcrossFrames(t *testing.T) {
	stars, padding := strings.Repeat("*", len(key)), strings.Repeat("x", maxPiece-10)
	wire := slices.Concat(
		frame(1, []byte("a "+key[:10])), frame(final|9, []byte(key)), frame(0, nil),
		frame(final, []byte(key[10:]+" b")),
		frame(final|2, []byte(padding+key+padding)), frame(final|1, []byte(key[:10])), frame(final|1, nil),
		frame(final|8, []byte("\x03\xe8")),
	)
	got, err := messages(masker(key).WebSocket(iotest.HalfReader(bytes.NewReader(wire))))
	require.ErrorIs(t, err, io.EOF)
	assert.Equal(t, []string{
		"9:" + stars, "1:a " + stars + " b", "2:" + padding + stars + padding, "1:" + key[:10], "1:", "8:\x03\xe8",
	}, got)

	for _, unreadable := range []string{"\xc1\x01x", "\x81\x81abcdx", "\x89\x7e\x00\x01x"} {
		_, err := io.ReadAll(masker(key).WebSocket(pieces(unreadable)))
		assert.ErrorIs(t, err, errFrame)
	}
}

func TestAMessageOfOneFrameStaysOneFrame(t *testing.T) {
	wire := slices.Concat(frame(final|2, bytes.Repeat([]byte("word"), 100_000)), frame(final|1, []byte("short")))
	assert.Equal(t, string(wire), read(t, masker(key).WebSocket(bytes.NewReader(wire))))
}

func FuzzWebSocket(f *testing.F) {
	f.Add(slices.Concat(frame(1, []byte(key[:10])), frame(final|9, nil), frame(final, []byte(key[10:]))))
	s := masker(key)
	f.Fuzz(func(t *testing.T, wire []byte) {
		got, _ := messages(s.WebSocket(bytes.NewReader(wire)))
		assert.NotContains(t, strings.Join(got, "\n"), key)
	})
}
