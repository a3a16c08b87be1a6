package boot

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"quoll/cli/internal/spec"
	"quoll/cli/internal/store"
	"quoll/schemas/settings"
)

// keys is a VM's secrets as each side sees them.
type keys struct {
	credd settings.Credd

	// extra is the certificates of --ca.
	extra []byte

	// For the guest.
	env     []string
	trusted []byte
}

func (m Machine) keys() (k keys, err error) {
	for _, ca := range m.Record.Settings.CAs {
		k.extra = append(k.extra, ca.PEM...)
	}
	k.trusted = slices.Clone(k.extra)
	bound := m.Record.Settings.Secrets
	if len(bound) == 0 {
		return k, nil
	}
	for _, b := range bound {
		if i := slices.IndexFunc(k.credd.Secrets, func(s settings.Secret) bool { return s.Name == b.Name }); i >= 0 {
			k.credd.Secrets[i].Origins = append(k.credd.Secrets[i].Origins, b.Origin)
			continue
		}
		value, err := m.secretValue(b.Name)
		if err != nil {
			return keys{}, err
		}
		// The same at every start, since the guest may have saved it.
		placeholder := fmt.Sprintf("quoll-placeholder-%.16x", sha256.Sum256([]byte(m.Record.ID+b.Name)))
		k.credd.Secrets = append(k.credd.Secrets, settings.Secret{Name: b.Name, Placeholder: placeholder, Value: value, Origins: []string{b.Origin}})
		k.env = append(k.env, b.Name+"="+placeholder)
	}
	k.credd.Roots = slices.Concat(k.trusted, systemRoots())
	k.credd.CACertificate, k.credd.CAKey, err = newCA(m.Record.ID, bound)
	k.trusted = append(k.trusted, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: k.credd.CACertificate})...)
	return k, err
}

// secretValue gives a kept VM stored secrets only, so that it starts the same from any shell or service.
func (m Machine) secretValue(name string) (string, error) {
	if value := os.Getenv(name); value != "" && m.Record.Ephemeral {
		return store.CleanSecret(name, value)
	}
	value, err := m.Home.Secret(name)
	if !errors.Is(err, store.ErrNoSecret) {
		return value, err
	}
	if m.Record.Ephemeral {
		return "", fmt.Errorf("the secret %s has no value\nhint: export %[1]s, or store it with `quoll secret set %[1]s`", name)
	}
	return "", fmt.Errorf("%w\nhint: a kept VM does not read your variables; run `quoll secret set %s`", err, name)
}

// systemRoots returns the host's CAs. credd can open no file.
func systemRoots() []byte {
	for _, path := range []string{
		os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	} {
		if roots, err := os.ReadFile(path); err == nil {
			return roots
		}
	}
	return nil
}

// newCA makes a CA that can vouch only for the hosts that have a secret. Its key is never stored.
func newCA(id string, secrets []spec.Secret) (certificate, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Quoll VM " + id},
		NotBefore: time.Now().AddDate(0, -1, 0), NotAfter: time.Now().AddDate(10, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	for _, secret := range secrets {
		host, _, _ := net.SplitHostPort(secret.Origin)
		if ip := net.ParseIP(host); ip == nil {
			template.PermittedDNSDomains = append(template.PermittedDNSDomains, host)
		} else {
			if ip.To4() != nil {
				ip = ip.To4()
			}
			template.PermittedIPRanges = append(template.PermittedIPRanges, &net.IPNet{IP: ip, Mask: net.CIDRMask(8*len(ip), 8*len(ip))})
		}
	}
	// A kind of name with no constraint would be unconstrained.
	if template.PermittedDNSDomains == nil {
		template.PermittedDNSDomains = []string{"invalid"}
	}
	if template.PermittedIPRanges == nil {
		template.PermittedIPRanges = []*net.IPNet{{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(32, 32)}}
	}
	if certificate, err = x509.CreateCertificate(rand.Reader, template, template, private.Public(), private); err != nil {
		return nil, nil, err
	}
	key, err = x509.MarshalPKCS8PrivateKey(private)
	return certificate, key, err
}
