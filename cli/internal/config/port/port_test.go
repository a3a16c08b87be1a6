package port

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPorts(t *testing.T) {
	for text, want := range map[string]string{
		"80":                "localhost:80:80",
		"8080:80/TCP":       "localhost:8080:80",
		"0:53/udp":          "localhost:0:53/udp",
		"localhost:1:2":     "localhost:1:2",
		"0.0.0.0:8080:80":   "0.0.0.0:8080:80",
		"127.0.0.1::80":     "127.0.0.1:0:80",
		"[::1]:8080:80/udp": "[::1]:8080:80/udp",
	} {
		port, err := Parse(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, port.String())
	}
	for _, text := range []string{
		"", "0", "80:0", "65536", "80-90", ":80", "80/sctp",
		"example.com:80:80", "224.0.0.1:80:80", "127.0.0.1:80",
	} {
		_, err := Parse(text)
		assert.Error(t, err, text)
	}
}
