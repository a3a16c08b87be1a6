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
)

// script runs one of ours, and fails with what that has said.
func (s *Server) script(ctx context.Context, in named, stdin, script string, args ...string) (string, error) {
	sandbox, err := s.find(in)
	if err != nil {
		return "", err
	}
	out, err := sandbox.shell(ctx, defaultTimeout, stdin, append([]string{script, "sh"}, args...)...)
	if err == nil && out.ExitStatus != 0 {
		err = fmt.Errorf("that failed with status %d: %q", out.ExitStatus, strings.TrimSpace(out.Stderr))
	}
	return out.Stdout, err
}

type contents struct {
	Content string `json:"content"`
	Base64  bool   `json:"base64,omitempty" jsonschema:"the content is in base64, as it must be unless it is UTF-8"`
}

type writing struct {
	named
	Path string `json:"path"`
	contents
}

func (s *Server) write(ctx context.Context, in writing) (none, error) {
	if in.Base64 {
		data, err := base64.StdEncoding.DecodeString(in.Content)
		if in.Content = string(data); err != nil {
			return none{}, err
		}
	}
	_, err := s.script(ctx, in.named, in.Content, `mkdir -p -- "$(dirname -- "$1")" && cat >"$1"`, in.Path)
	return none{}, err
}

type reading struct {
	named
	Path   string `json:"path"`
	Offset uint32 `json:"offset,omitempty" jsonschema:"how many bytes to pass over"`
}

type piece struct {
	contents
	Next int64 `json:"next_offset,omitempty" jsonschema:"where to read on, if there may be more"`
}

func (s *Server) read(ctx context.Context, in reading) (out piece, _ error) {
	text, err := s.script(ctx, in.named, "", `[ -f "$1" ] || { echo "there is no such file" >&2; exit 1; }; exec <"$1"; tail -c "+$2" | head -c "$3"`,
		in.Path, fmt.Sprint(int64(in.Offset)+1), fmt.Sprint(maxOutput))
	if len(text) >= maxOutput {
		// A character that has been cut in two goes in the next piece.
		for cut := maxOutput; cut > maxOutput-utf8.UTFMax; cut-- {
			if utf8.ValidString(text[:cut]) {
				text = text[:cut]
				break
			}
		}
		text = text[:min(len(text), maxOutput)]
		out.Next = int64(in.Offset) + int64(len(text))
	}
	if out.Content, out.Base64 = text, !utf8.ValidString(text); out.Base64 {
		out.Content = base64.StdEncoding.EncodeToString([]byte(text))
	}
	return out, err
}

type copying struct {
	named
	Host  string `json:"host_path" jsonschema:"relative to the host's folder"`
	Guest string `json:"sandbox_path" jsonschema:"an absolute path"`
}

// sides keeps the host's path under Files. The Copier follows no link there.
func (s *Server) sides(in copying) (sandbox Sandbox, host string, _ error) {
	if rest, inside := config.Within(s.Files, in.Host); inside {
		in.Host = rest
	}
	if !filepath.IsLocal(in.Host) || slices.Contains(strings.Split(in.Host, "/"), "..") || !path.IsAbs(in.Guest) {
		return sandbox, "", fmt.Errorf("host_path must lie under %s, and sandbox_path start with /", s.Files)
	}
	sandbox, err := s.find(in.named)
	sandbox.GuestWritable = append([]string{s.Files}, sandbox.GuestWritable...)
	return sandbox, s.Files + "/" + in.Host, err
}

func (s *Server) copyIn(ctx context.Context, in copying) (none, error) {
	sandbox, host, err := s.sides(in)
	if err == nil {
		err = sandbox.Copied(host, in.Sandbox+":"+in.Guest, sandbox.In(ctx, host, in.Guest))
	}
	return none{}, err
}

func (s *Server) copyOut(ctx context.Context, in copying) (none, error) {
	sandbox, host, err := s.sides(in)
	if err == nil {
		err = sandbox.Copied(in.Sandbox+":"+in.Guest, host, sandbox.Out(ctx, in.Guest, host))
	}
	return none{}, err
}
