package meter

import (
	"encoding/binary"
	"encoding/json"
)

const (
	// A message starts with its own length, that of its headers, and a checksum. It ends with another checksum.
	preludeSize  = 12
	checksumSize = 4

	// maxMessage is far above the size of Bedrock's events. Nothing is read past a larger one.
	maxMessage = 1 << 20
)

// An eventStream finds the documents in AWS's binary stream of events, in which Bedrock answers.
type eventStream struct {
	onDocument func(document []byte)

	pending  []byte
	isBroken bool
}

// Write never fails.
func (s *eventStream) Write(piece []byte) (int, error) {
	if s.isBroken {
		return len(piece), nil
	}
	s.pending = append(s.pending, piece...)
	for len(s.pending) >= preludeSize {
		size := int64(binary.BigEndian.Uint32(s.pending))
		payloadStart := preludeSize + int64(binary.BigEndian.Uint32(s.pending[4:]))
		if size > maxMessage || payloadStart+checksumSize > size {
			s.isBroken = true
			s.pending = nil
			break
		}
		if int64(len(s.pending)) < size {
			break
		}
		s.readPayload(s.pending[payloadStart : size-checksumSize])
		s.pending = s.pending[size:]
	}
	return len(piece), nil
}

// readPayload takes one of Bedrock's own events, or one of the model's that Bedrock has wrapped.
func (s *eventStream) readPayload(payload []byte) {
	var wrapper struct {
		Bytes []byte `json:"bytes"`
	}
	if json.Unmarshal(payload, &wrapper) == nil && len(wrapper.Bytes) > 0 {
		payload = wrapper.Bytes
	}
	documents := scanner{onDocument: s.onDocument}
	_, _ = documents.Write(payload) // It never fails.
}
