// Package terminal has the messages of terminal.capnp, which explains their fields, as plain structs.
package terminal

const (
	// MaxSequence bounds one escape sequence, such as an image or a text for the clipboard. A longer one is dropped.
	MaxSequence = 4 << 20

	// MaxMessage has room for such a sequence, and for a chunk of which every byte becomes U+FFFD.
	MaxMessage = 2 * MaxSequence
)
