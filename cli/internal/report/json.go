package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"unicode"
)

// JSON prints a value on stdout, with that indent or on one line. It also escapes the control characters
// that JSON allows in a string, since a terminal takes some of them for the start of a sequence.
func JSON[T any](value T, indent string) error {
	var encoded, escaped bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r != '\n' && unicode.IsControl(r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	_, err := escaped.WriteTo(os.Stdout)
	return err
}
