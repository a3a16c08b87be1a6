package config

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"

	"quoll/internal/policy/paths"
	"quoll/internal/readfile"
)

// Size returns a size in the form that --memory and --disk take.
func Size(bytes int64) string {
	return units.CustomSize("%.4g%s", float64(bytes), 1024, []string{"B", "K", "M", "G", "T"})
}

// The parsers of --memory and --disk.
var (
	ParseMemory = sizeFrom(192<<20, 1<<40)
	ParseDisk   = sizeFrom(16<<20, 8<<40)
)

func sizeFrom(least, most int64) func(string) (int64, error) {
	return func(text string) (int64, error) {
		size, err := units.RAMInBytes(strings.TrimSuffix(text, "i")) // Kubernetes writes 2Gi.
		if err != nil || size < least || size > most {
			return 0, fmt.Errorf("give a size with its unit, from %s to %s, not %q", Size(least), Size(most), text)
		}
		return size &^ (1<<20 - 1), nil
	}
}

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

// Linux gives up on a connection after a little more than maxPatience.
const defaultPatience, maxPatience = time.Minute, 2 * time.Minute

func parseAskTimeout(text string) (float64, error) {
	seconds, err := parseTimeout(text)
	if err == nil && (seconds < 1 || seconds > maxPatience.Seconds()) {
		err = fmt.Errorf("give from 1 to %g seconds, since the guest waits no longer for a connection, not %q", maxPatience.Seconds(), text)
	}
	return seconds, err
}

// Patience is how long a connection that has no grant is held.
func (s Spec) Patience() time.Duration {
	if !s.Ask {
		return 0
	}
	return cmp.Or(time.Duration(s.AskSeconds*float64(time.Second)), defaultPatience)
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
	return "", errUnset // As in Docker.
}

func guestPath(text string) (string, error) {
	if !path.IsAbs(text) {
		return "", fmt.Errorf("a path in the guest starts with /, and %q does not", text)
	}
	return path.Clean(text), nil
}

// parseGlob gives "./NAME", which the globs have no use for, the spelling that they take.
func parseGlob(text string) (string, error) {
	if text = strings.TrimSpace(text); strings.HasPrefix(text, "./") {
		text = text[1:]
	}
	_, err := paths.ParseGlobs(text)
	return text, err
}

func (l Layer) parseShare(text string) (share Share, err error) {
	host := text
	share.Mode = "ro"
	if i := strings.LastIndex(host, ":"); i >= 0 {
		if mode := strings.ToLower(host[i+1:]); slices.Contains([]string{"ro", "rw", Review, Tmp, Clone}, mode) {
			host, share.Mode = host[:i], mode
		}
	}
	if i := strings.Index(host, ":/"); i >= 0 {
		host, share.Guest = host[:i], path.Clean(host[i+1:])
	}
	if host, err = l.hostPath(host); err != nil {
		return share, err
	}
	info, err := os.Stat(host)
	switch {
	case err != nil && strings.Contains(host, ":") || strings.Contains(share.Guest, ":"):
		return share, fmt.Errorf("cannot read %q: write HOST[:GUEST][:ro|rw|review|tmp|clone], where GUEST starts with /", text)
	case err != nil:
		return share, fmt.Errorf("cannot share %s: %w; make the folder first", host, errors.Unwrap(err))
	case !info.IsDir():
		return share, fmt.Errorf("%s is not a folder; share the folder that holds it", host)
	case share.Guest == "":
		share.Guest = host
	}
	if reserved(share.Guest) {
		return share, fmt.Errorf("the guest needs %s for itself; choose another place, as in %s:/work", share.Guest, host)
	}
	share.Host, err = filepath.EvalSymlinks(host)
	return share, err
}

// InPlace shares a folder, whose path has no link in it, at the same path.
func InPlace(folder, mode string) (Share, error) {
	if reserved(folder) {
		return Share{}, fmt.Errorf("the guest needs %s for itself", folder)
	}
	return Share{folder, folder, mode}, nil
}

// reserved reports whether nothing may be mounted at a clean path in the guest.
func reserved(guest string) bool {
	top, _, _ := strings.Cut(guest[1:], "/")
	return top == "" || top == "proc" || top == "sys" || guest == "/dev"
}

// parseSecret never quotes its input, in case that is the key itself.
func parseSecret(text string) (Secret, error) {
	name, host, ok := strings.Cut(strings.TrimSpace(text), "@")
	if !ok || CheckSecretName(name) != nil {
		return Secret{}, errors.New("write VAR@HOST[:PORT], with the variable's name and not its value, as in API_KEY@api.example.com")
	}
	origin, err := parseOrigin(host)
	return Secret{name, origin}, err
}

// ReadCA keeps the certificates alone, since the file may hold a private key too and the guest gets a copy.
func (l Layer) ReadCA(text string) (ca CA, err error) {
	if ca.File, err = l.hostPath(text); err != nil {
		return ca, err
	}
	read := readfile.FileOrPipe
	if l.untrusted {
		read = readfile.Regular
	}
	data, err := read(ca.File, readfile.MaxCertificates)
	if err != nil {
		return ca, err
	}
	certificates, _ := x509.ParseCertificates(data) // DER, as Windows exports it.
	for block, rest := pem.Decode([]byte(strings.TrimPrefix(string(data), "\uFEFF"))); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificate, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return ca, fmt.Errorf("%s: %w", ca.File, err)
			}
			certificates = append(certificates, certificate)
		}
	}
	if len(certificates) == 0 {
		return ca, fmt.Errorf("%s holds no certificate, in PEM or DER", ca.File)
	}
	for _, certificate := range certificates {
		ca.PEM += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
	}
	return ca, nil
}
