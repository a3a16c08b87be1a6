// Package terminalwire has the limits of the wire to the terminal filter, which carries terminal.capnp.
// The filter parses what a guest prints, so the quoll command holds it to these.
package terminalwire

const (
	// MaxSequence bounds one escape sequence, such as an image or a text to copy. A longer one is dropped.
	MaxSequence = 4 << 20

	// MaxMessage has room for such a sequence, and for a chunk of which every byte becomes U+FFFD.
	MaxMessage = 2 * MaxSequence
)
