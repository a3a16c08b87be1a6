package mcpserver

import (
	"context"
	"encoding/base64"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"quoll/cli/internal/config"
	"quoll/cli/internal/transfer"
)

const (
	// writeScript writes stdin to $1.
	writeScript = `mkdir -p -- "$(dirname -- "$1")" && cat >"$1"`

	// readScript prints $3 bytes of $1, from byte number $2 on.
	readScript = `[ -f "$1" ] || { echo "there is no such file" >&2; exit 1; }; ` +
		`exec <"$1"; tail -c "+$2" | head -c "$3"`
)

// runOwnScript returns what one of those has printed, or fails with what it has said on stderr.
func (s *Server) runOwnScript(ctx context.Context, in sandboxName, text, stdin string, args ...string) (string, error) {
	box, err := s.find(in)
	if err != nil {
		return "", err
	}
	args = slices.Insert(args, 0, "sh")
	out, err := box.runScript(ctx, script{text: text, args: args, stdin: stdin, timeout: defaultTimeout})
	if err != nil {
		return "", err
	}
	if out.ExitStatus != 0 {
		return "", fmt.Errorf("that failed with status %d: %q", out.ExitStatus, strings.TrimSpace(out.Stderr))
	}
	return out.Stdout, nil
}

type contents struct {
	Content string `json:"content"`
	Base64  bool   `json:"base64,omitempty" jsonschema:"the content is in base64, as it must be unless it is UTF-8"`
}

type writeInput struct {
	sandboxName
	Path string `json:"path"`
	contents
}

func (s *Server) write(ctx context.Context, in writeInput) (empty, error) {
	content := in.Content
	if in.Base64 {
		data, err := base64.StdEncoding.DecodeString(in.Content)
		if err != nil {
			return empty{}, err
		}
		content = string(data)
	}
	_, err := s.runOwnScript(ctx, in.sandboxName, writeScript, content, in.Path)
	return empty{}, err
}

type readInput struct {
	sandboxName
	Path   string `json:"path"`
	Offset uint32 `json:"offset,omitempty" jsonschema:"how many bytes to pass over"`
}

type readOutput struct {
	contents
	Next int64 `json:"next_offset,omitempty" jsonschema:"where to read on, if there may be more"`
}

func (s *Server) read(ctx context.Context, in readInput) (readOutput, error) {
	offset := int64(in.Offset)
	args := []string{in.Path, fmt.Sprint(offset + 1), fmt.Sprint(maxOutput)}
	text, err := s.runOwnScript(ctx, in.sandboxName, readScript, "", args...)
	if err != nil {
		return readOutput{}, err
	}
	var out readOutput
	if len(text) >= maxOutput {
		text = withoutSplitRune(text[:maxOutput])
		out.Next = offset + int64(len(text))
	}
	out.Content = text
	if !utf8.ValidString(text) {
		out.Content = base64.StdEncoding.EncodeToString([]byte(text))
		out.Base64 = true
	}
	return out, nil
}

// withoutSplitRune leaves a character that has been cut in two for the next read. What is not text stays whole.
func withoutSplitRune(text string) string {
	for end := len(text); end > len(text)-utf8.UTFMax; end-- {
		if utf8.ValidString(text[:end]) {
			return text[:end]
		}
	}
	return text
}

type copyInput struct {
	sandboxName
	Host  string `json:"host_path" jsonschema:"relative to the host's folder"`
	Guest string `json:"sandbox_path" jsonschema:"an absolute path"`
}

// prepareCopy keeps the host's path under Files. The Copier that it returns follows no link there.
func (s *Server) prepareCopy(in copyInput) (_ *sandbox, _ transfer.Copier, hostPath string, _ error) {
	if rest, inside := config.Within(s.Files, in.Host); inside {
		in.Host = rest
	}
	if !filepath.IsLocal(in.Host) || slices.Contains(strings.Split(in.Host, "/"), "..") || !path.IsAbs(in.Guest) {
		err := fmt.Errorf("host_path must lie under %s, and sandbox_path start with /", s.Files)
		return nil, transfer.Copier{}, "", err
	}
	box, err := s.find(in.sandboxName)
	if err != nil {
		return nil, transfer.Copier{}, "", err
	}
	copier := box.copier
	copier.GuestWritable = append([]string{s.Files}, copier.GuestWritable...)
	return box, copier, s.Files + "/" + in.Host, nil
}

func (s *Server) copyIn(ctx context.Context, in copyInput) (empty, error) {
	box, copier, hostPath, err := s.prepareCopy(in)
	if err != nil {
		return empty{}, err
	}
	err = copier.In(ctx, hostPath, in.Guest)
	return empty{}, s.Manager.NoteCopy(box.name, box.guest.Record.ID, hostPath, box.name+":"+in.Guest, err)
}

func (s *Server) copyOut(ctx context.Context, in copyInput) (empty, error) {
	box, copier, hostPath, err := s.prepareCopy(in)
	if err != nil {
		return empty{}, err
	}
	err = copier.Out(ctx, in.Guest, hostPath)
	return empty{}, s.Manager.NoteCopy(box.name, box.guest.Record.ID, box.name+":"+in.Guest, hostPath, err)
}
