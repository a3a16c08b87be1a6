// Package cacert reads the files of --ca, and their cap. A project's file may be a guest's work, so none is trusted.
package cacert

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"path"
	"slices"
	"strings"

	"quoll/cli/internal/config/setting"
	"quoll/internal/readfile"
)

// A CA is certificates to trust, as they were when the file was read.
type CA struct {
	File string `json:"file"`
	PEM  string `json:"pem"`
}

// Fingerprint tells one set of certificates from another.
func (ca CA) Fingerprint() string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(ca.PEM))) }

// Meaning tells a user what they agree to with a CA.
func Meaning(item setting.Item) string {
	return fmt.Sprintf("whoever has this CA (%s) can pose as a host that gets your key", item.Detail)
}

// Read keeps the certificates alone, since the file may hold a private key too and the guest gets a copy.
func Read(layer setting.Layer, text string) (CA, error) {
	file, err := layer.HostPath(text)
	if err != nil {
		return CA{}, err
	}
	read := readfile.FileOrPipe
	if layer.Untrusted {
		read = readfile.Regular
	}
	data, err := read(file, readfile.MaxCertificates)
	if err != nil {
		return CA{}, err
	}
	certificates, err := parseCertificates(data)
	if err != nil {
		return CA{}, fmt.Errorf("%s: %w", file, err)
	}
	if len(certificates) == 0 {
		return CA{}, fmt.Errorf("%s holds no certificate, in PEM or DER", file)
	}
	var encoded []byte
	for _, certificate := range certificates {
		encoded = append(encoded, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
	}
	return CA{File: file, PEM: string(encoded)}, nil
}

// parseCertificates reads PEM, or DER as Windows exports it.
func parseCertificates(data []byte) ([]*x509.Certificate, error) {
	certificates, _ := x509.ParseCertificates(data) // It fails for PEM.
	block, rest := pem.Decode(bytes.TrimPrefix(data, []byte("\uFEFF")))
	for ; block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		certificates = append(certificates, certificate)
	}
	return certificates, nil
}

// ReadCap reads an entry under [cap].
func ReadCap(file string) (CA, error) {
	if !path.IsAbs(file) {
		return CA{}, fmt.Errorf("%q is not an absolute path", file)
	}
	return Read(setting.Layer{}, file)
}

// Covers requires each of the certificates to be in one of the cap's files.
func Covers(capped []CA, ca CA) bool {
	for certificate := range strings.SplitAfterSeq(strings.TrimSpace(ca.PEM), "-----END CERTIFICATE-----\n") {
		if !slices.ContainsFunc(capped, func(known CA) bool { return strings.Contains(known.PEM, certificate) }) {
			return false
		}
	}
	return true
}
