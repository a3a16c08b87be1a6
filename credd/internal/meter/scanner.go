package meter

import "bytes"

const (
	// maxString is how much is kept of each string in a document. Counts and names are short, and text is not wanted.
	maxString = 4 << 10

	// maxDocument bounds a document once it has been shortened. One that is larger is not read.
	maxDocument = 2 << 20

	// keptBuffer is the largest buffer that is kept from one document to the next.
	keptBuffer = 16 << 10

	// longestEscape is that of \u0000.
	longestEscape = 6
)

// A scanner finds the JSON objects in a stream, whether that is one object, an array of them, or server-sent events.
// It shortens each as it comes: it cuts long strings, and drops spaces and arrays of numbers. So a reply of any size,
// with images or embeddings, takes little memory. It checks no syntax, and leaves that to whoever gets the document.
type scanner struct {
	// onDocument may not keep its argument.
	onDocument func(document []byte)
	isEvents   bool

	document   []byte
	depth      int
	isTooLarge bool

	inString, inEscape bool
	stringStart        int  // in document
	isCut              bool // the rest of the string is dropped

	// These are for an event whose data takes several lines.
	atLineStart, inFieldName bool
}

// Write never fails.
func (s *scanner) Write(piece []byte) (int, error) {
	for rest := piece; len(rest) > 0; {
		switch {
		case s.depth == 0:
			rest = s.seekObject(rest)
		case s.inString:
			rest = s.scanString(rest)
		default:
			s.scanByte(rest[0])
			rest = rest[1:]
		}
	}
	return len(piece), nil
}

func (s *scanner) seekObject(data []byte) []byte {
	start := bytes.IndexByte(data, '{')
	if start < 0 {
		return nil
	}
	s.document = append(s.document[:0], '{')
	s.depth = 1
	return data[start+1:]
}

func (s *scanner) reset() {
	buffer := s.document[:0]
	if cap(buffer) > keptBuffer {
		buffer = nil
	}
	*s = scanner{onDocument: s.onDocument, isEvents: s.isEvents, document: buffer}
}

// scanByte takes a byte that is in a document and outside its strings.
func (s *scanner) scanByte(b byte) {
	if s.isEvents && s.skipsEventSyntax(b) {
		return
	}
	switch b {
	case ' ', '\t', '\r', '\n':
		return
	case '"':
		s.inString = true
		s.stringStart = len(s.document) + 1
	case '{', '[':
		s.depth++
	case '}', ']':
		s.depth--
	case '0', '1', '2', '3', '4', '5', '6', '7', '8', '9', '-', '+', '.', 'e', 'E', ',':
		if s.document[len(s.document)-1] == '[' {
			return
		}
	}
	s.isTooLarge = s.isTooLarge || len(s.document) >= maxDocument
	if !s.isTooLarge {
		s.document = append(s.document, b)
	}
	if s.depth > 0 {
		return
	}
	if !s.isTooLarge {
		s.onDocument(s.document)
	}
	s.reset()
}

// skipsEventSyntax passes over the "data:" that starts a line, and gives up on a document that its event has not ended.
func (s *scanner) skipsEventSyntax(b byte) bool {
	switch {
	case b == '\n' && s.atLineStart:
		s.reset()
	case b == '\n':
		s.atLineStart = true
		s.inFieldName = false
	case b == '\r':
	case s.atLineStart || s.inFieldName:
		s.atLineStart = false
		s.inFieldName = b != ':'
	default:
		return false
	}
	return true
}

// scanString takes data up to the end of the string, and returns the rest.
func (s *scanner) scanString(data []byte) []byte {
	for i, b := range data {
		switch {
		case b == '\n': // No string has one, so this document is torn.
			s.reset()
			return data[i+1:]
		case s.inEscape:
			s.inEscape = false
		case b == '\\':
			s.inEscape = true
		case b == '"':
			s.addText(data[:i])
			s.closeString()
			return data[i+1:]
		}
	}
	s.addText(data)
	return nil
}

func (s *scanner) addText(text []byte) {
	if s.isCut || s.isTooLarge {
		return
	}
	room := maxString - (len(s.document) - s.stringStart)
	s.isCut = len(text) > room
	s.document = append(s.document, text[:min(len(text), room)]...)
}

func (s *scanner) closeString() {
	if s.isCut {
		s.dropLastEscape()
	}
	if !s.isTooLarge {
		s.document = append(s.document, '"')
	}
	s.inString = false
	s.isCut = false
}

// dropLastEscape leaves no half of an escape at the end of a string that has been cut.
func (s *scanner) dropLastEscape() {
	tail := max(s.stringStart, len(s.document)-longestEscape)
	if at := bytes.IndexByte(s.document[tail:], '\\'); at >= 0 {
		s.document = bytes.TrimRight(s.document[:tail+at], `\`)
	}
}

// partial returns as much as there is of a document that has not ended. If that is in a string, it ends the string.
func (s *scanner) partial() []byte {
	if s.inString && !s.isTooLarge {
		s.isCut = true
		s.closeString()
	}
	return s.document
}
