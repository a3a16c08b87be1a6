package config

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"quoll/cli/internal/config/setting"
	"quoll/internal/policy/paths"
)

// OneOf returns a parser for a choice of words.
func OneOf(choices ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		if choice := strings.ToLower(text); slices.Contains(choices, choice) {
			return choice, nil
		}
		return "", fmt.Errorf("this release has %s, not %q", strings.Join(choices, ", "), text)
	}
}

// canonical returns a parser that gives a value its one spelling.
func canonical[T fmt.Stringer](parse func(string) (T, error)) func(string) (string, error) {
	return func(text string) (string, error) {
		value, err := parse(text)
		return value.String(), err
	}
}

func asTyped(text string) (string, error) { return text, nil }

func parseImageName(name string) (string, error) { return name, CheckImageName(name) }

func parseCPUs(text string) (int, error) {
	const most = 64
	cpus, err := strconv.Atoi(text)
	if err != nil || cpus < 1 || cpus > most {
		return 0, fmt.Errorf("give a whole number from 1 to %d, not %q", most, text)
	}
	return cpus, nil
}

// Size returns a size in the form that --memory and --disk take.
func Size(bytes int64) string {
	return units.CustomSize("%.4g%s", float64(bytes), 1024, []string{"B", "K", "M", "G", "T"})
}

func parseMemory(text string) (int64, error) { return parseSize(text, 192<<20, 1<<40) }

// ParseDisk reads the size of a disk or a volume.
func ParseDisk(text string) (int64, error) { return parseSize(text, 16<<20, 8<<40) }

// parseSize rounds down to a whole MiB.
func parseSize(text string, least, most int64) (int64, error) {
	size, err := units.RAMInBytes(strings.TrimSuffix(text, "i")) // Kubernetes writes 2Gi.
	if err != nil || size < least || size > most {
		return 0, fmt.Errorf("give a size with its unit, from %s to %s, not %q", Size(least), Size(most), text)
	}
	return size &^ (1<<20 - 1), nil
}

// parseTimeout returns seconds.
func parseTimeout(text string) (float64, error) {
	timeout, err := time.ParseDuration(text)
	if err != nil && !strings.ContainsAny(text, "hms") {
		timeout, err = time.ParseDuration(text + "s")
	}
	if err != nil || timeout < 0 {
		return 0, fmt.Errorf("give seconds, or a time such as 90s, 10m or 1h30m, not %q", text)
	}
	return timeout.Seconds(), nil
}

// Timeout is zero if there is none.
func (p Process) Timeout() time.Duration {
	return time.Duration(p.TimeoutSeconds * float64(time.Second))
}

func parseEnv(text string) (string, error) {
	name, _, hasValue := strings.Cut(text, "=")
	if name == "" || strings.ContainsRune(text, 0) {
		return "", errors.New("write NAME=VALUE, or NAME to copy your own value")
	}
	if hasValue {
		return text, nil
	}
	if value, set := os.LookupEnv(name); set {
		return name + "=" + value, nil
	}
	return "", setting.ErrSkip // As in Docker.
}

func envName(variable string) string {
	name, _, _ := strings.Cut(variable, "=")
	return name
}

func envMeaning(item setting.Item) string {
	if strings.Contains(item.Value, "=") {
		return ""
	}
	return "it can read your own value of this"
}

func parseGuestPath(text string) (string, error) {
	if !path.IsAbs(text) {
		return "", fmt.Errorf("a path in the guest starts with /, and %q does not", text)
	}
	return path.Clean(text), nil
}

// parseGlob turns "./NAME" into "/NAME", which is how a glob says that it starts at the share's root.
func parseGlob(text string) (string, error) {
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "./") {
		text = text[1:]
	}
	_, err := paths.ParseGlobs(text)
	return text, err
}

func isGlob(glob, typed string) bool {
	parsed, err := parseGlob(typed)
	return err == nil && parsed == glob
}
