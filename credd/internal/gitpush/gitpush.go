// Package gitpush reads the commands at the start of a push, as gitprotocol-pack describes them, and writes the report
// that tells git of a refusal. The guest writes the push, so whatever a server might read in another way is refused.
package gitpush

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"quoll/internal/policy/branches"
)

const (
	// MaxCommands bounds all that comes before the pack. It holds about 8,000 refs.
	MaxCommands = 1 << 20

	// lengthSize is the size of the hexadecimal length that starts each line, and that counts itself.
	lengthSize = 4

	// maxBandData is what fits in a line of the smaller of the two kinds of side band.
	maxBandData = 995

	flush = "0000"
)

var (
	errMalformed = errors.New("it is not a push as git sends one")
	errTooLarge  = fmt.Errorf("its list of refs is over %d KiB; push fewer at a time", MaxCommands>>10)

	commandLine = regexp.MustCompile(`^(?:[0-9a-f]{40}|[0-9a-f]{64}) ([0-9a-f]{40}|[0-9a-f]{64}) (.+)$`)
	shallowLine = regexp.MustCompile(`^shallow (?:[0-9a-f]{40}|[0-9a-f]{64})$`)

	// startsLikeCommand finds the lines of a certificate that some server might act on.
	startsLikeCommand = regexp.MustCompile(`(?i)^\s*[0-9a-f]{40,}\s`)
)

// A Command changes one ref.
type Command struct {
	Ref     string
	Deletes bool
}

// A Push is all of a request but its options and its pack.
type Push struct {
	Commands     []Command
	capabilities []string

	// Raw is what was read, to the byte.
	Raw []byte
}

// Read stops at the end of the commands. A push may have none, as when git only tries its credentials.
func Read(body io.Reader) (Push, error) {
	var p Push
	inCertificate := false
	for {
		line, isFlush, err := p.readLine(body)
		switch {
		case err != nil:
			return p, err
		case isFlush && inCertificate:
			return p, errMalformed
		case isFlush:
			return p, nil
		}
		line, capabilities, hasCapabilities := strings.Cut(line, "\x00")
		p.capabilities = append(p.capabilities, strings.Fields(capabilities)...)
		line, isWholeLine := strings.CutSuffix(line, "\n")
		switch {
		case inCertificate && (!isWholeLine || hasCapabilities || strings.Contains(line, "\n")):
			return p, errMalformed // A server joins a certificate's lines, and then splits them again.
		case line == "push-cert" || line == "push-cert-end":
			inCertificate = line == "push-cert"
		case inCertificate && !startsLikeCommand.MatchString(line), shallowLine.MatchString(line):
			continue
		default:
			if err := p.addCommand(line); err != nil {
				return p, err
			}
		}
	}
}

func (p *Push) readLine(body io.Reader) (line string, isFlush bool, _ error) {
	head := make([]byte, lengthSize)
	if _, err := io.ReadFull(body, head); err != nil {
		return "", false, errMalformed
	}
	p.Raw = append(p.Raw, head...)
	if string(head) == flush {
		return "", true, nil
	}
	length, err := strconv.ParseUint(string(head), 16, 16)
	if err != nil || length <= lengthSize {
		return "", false, errMalformed
	}
	if len(p.Raw)+int(length) > MaxCommands {
		return "", false, errTooLarge
	}
	data := make([]byte, length-lengthSize)
	if _, err := io.ReadFull(body, data); err != nil {
		return "", false, errMalformed
	}
	p.Raw = append(p.Raw, data...)
	return string(data), false, nil
}

func (p *Push) addCommand(line string) error {
	match := commandLine.FindStringSubmatch(line)
	if match == nil || !branches.IsRef(match[2]) {
		return errMalformed
	}
	p.Commands = append(p.Commands, Command{Ref: match[2], Deletes: strings.Trim(match[1], "0") == ""})
	return nil
}

// HasOptions reports whether the push has those of `git push -o`.
func (p Push) HasOptions() bool { return p.hasCapability("push-options") }

// WantsReport reports whether the client would read a Report.
func (p Push) WantsReport() bool { return p.hasCapability("report-status") }

func (p Push) hasCapability(prefix string) bool {
	return slices.ContainsFunc(p.capabilities, func(name string) bool { return strings.HasPrefix(name, prefix) })
}

// Report returns a server's answer that refuses every command. git shows each reason beside its ref.
func (p Push) Report(reasonFor func(Command) string) []byte {
	var report bytes.Buffer
	writeLine(&report, "unpack ok\n")
	for _, command := range p.Commands {
		writeLine(&report, fmt.Sprintf("ng %s %s\n", command.Ref, reasonFor(command)))
	}
	report.WriteString(flush)
	if !p.hasCapability("side-band") {
		return report.Bytes()
	}
	var banded bytes.Buffer
	for piece := range slices.Chunk(report.Bytes(), maxBandData) {
		writeLine(&banded, "\x01"+string(piece))
	}
	banded.WriteString(flush)
	return banded.Bytes()
}

func writeLine(out *bytes.Buffer, line string) {
	fmt.Fprintf(out, "%04x%s", lengthSize+len(line), line)
}
