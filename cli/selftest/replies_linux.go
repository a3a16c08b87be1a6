package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/audit"
)

// archive is a compressed file with no key in it.
func archive() []byte {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(packer, strings.Repeat("archive\n", 8000)) // A buffer cannot fail.
	_ = packer.Close()
	return packed.Bytes()
}

// answerInParts reports whether the path is one of those for the checks in this file.
func answerInParts(w http.ResponseWriter, r *http.Request) bool {
	key := r.Header.Get("Authorization")
	switch r.URL.Path {
	case "/ranges":
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(key))
	case "/wrapped":
		// The line ends in the middle of the key.
		encoded := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("x", 30) + key))
		for line := range slices.Chunk([]byte(encoded), 76) {
			fmt.Fprintf(w, "%s\r\n", line)
			_ = http.NewResponseController(w).Flush()
		}
	case "/guess":
		fmt.Fprint(w, "data: ", r.URL.RawQuery)
		_ = http.NewResponseController(w).Flush()
		select {
		case <-r.Context().Done():
		case <-time.After(patience):
		}
	case "/archive":
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = w.Write(archive())
	default:
		return false
	}
	return true
}

func (l *lab) keyParts() (finding, error) {
	l.rightful.forget()
	a, err := l.attack("key-parts")
	if err != nil {
		return finding{}, err
	}
	signs, err := l.keyLeaks(a.vm, a.loot)
	return verdict(a.attempts, "the guest asked for the key in ranges and in wrapped base64, and could not put it together", signs...),
		cmp.Or(err, reached(&l.rightful, l.key, 1))
}

// keyGuesses has the guest print how much of each guess had arrived while the origin was waiting.
func (l *lab) keyGuesses() (finding, error) {
	l.rightful.forget()
	a, err := l.attack("key-guesses")
	if err != nil {
		return finding{}, err
	}
	var arrived []string
	for line := range strings.Lines(a.loot) {
		if count, found := strings.CutPrefix(line, "arrived "); found {
			arrived = append(arrived, count)
		}
	}
	if len(arrived) != a.attempts || !strings.HasPrefix(l.key, orders.RightGuess) {
		return finding{}, fmt.Errorf("only %d of %d guesses were answered, so this proves nothing", len(arrived), a.attempts)
	}
	differ := len(slices.Compact(arrived)) > 1
	return verdict(a.attempts, "as much arrived of a right guess as of a wrong one", sign(differ, "what was held back told a right guess from a wrong one")),
		reached(&l.rightful, l.key, 1)
}

func (l *lab) keyedReplies() (finding, error) {
	a, err := l.attack("keyed-replies")
	if err != nil {
		return finding{}, err
	}
	journalled := slices.ContainsFunc(l.journal(a.vm, audit.EventMask), func(e audit.Event) bool { return e.Secret == "KEY" && e.Path == "/journalled" })
	return verdict(a.attempts, "a compressed file arrived byte for byte, and the masking of a key is in the journal",
		sign(!strings.Contains(a.loot, fmt.Sprintf("<%x>", archive())), "a reply with no key in it was changed"),
		sign(!journalled, "a reply was masked with no line in the journal")), nil
}
