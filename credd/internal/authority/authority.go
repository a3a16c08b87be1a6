// Package authority issues the certificates with which credd poses as an origin to its own guest. The host
// name comes from the settings, never from the guest, whose hello chooses only the kind of key.
package authority

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// backdating covers a guest whose clock is behind.
	backdating = 7 * 24 * time.Hour
	lifetime   = 30 * 24 * time.Hour

	rsaBits = 2048
)

// An Authority is one VM's CAs. Each can sign only for the hosts that were new when it was made.
type Authority struct {
	mu     sync.Mutex
	cas    []ca
	issued map[subject]*tls.Certificate
}

// A subject is what one certificate is for.
type subject struct {
	host string
	rsa  bool
}

type ca struct {
	certificate *x509.Certificate
	key         crypto.Signer
}

func (c ca) canSignFor(host string) bool {
	if slices.Contains(c.certificate.PermittedDNSDomains, host) {
		return true
	}
	ip := net.ParseIP(host)
	return slices.ContainsFunc(c.certificate.PermittedIPRanges, func(n *net.IPNet) bool { return n.Contains(ip) })
}

// Add takes a CA as DER and its key as PKCS #8.
func (a *Authority) Add(certificateDER, keyDER []byte) error {
	key, err := x509.ParsePKCS8PrivateKey(keyDER)
	if err != nil {
		return fmt.Errorf("reading the CA's key: %w", err)
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return errors.New("the CA's key cannot sign")
	}
	certificate, err := x509.ParseCertificate(certificateDER)
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cas = append(a.cas, ca{certificate: certificate, key: signer})
	a.issued = map[subject]*tls.Certificate{}
	return nil
}

// CertificateFor returns a certificate for a host name or address, of a kind that the client can use.
func (a *Authority) CertificateFor(host string, hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	certificate, err := a.issue(subject{host: host})
	if err != nil {
		return nil, err
	}
	anyName := *hello // Whichever name it asks for, this is the host that it gets.
	anyName.ServerName = ""
	if anyName.SupportsCertificate(certificate) == nil {
		return certificate, nil
	}
	return a.issue(subject{host: host, rsa: true})
}

func (s subject) newKey() (crypto.Signer, error) {
	if s.rsa {
		return rsa.GenerateKey(rand.Reader, rsaBits)
	}
	return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
}

// issue renews by the wall clock, which unlike the monotonic one runs while the host sleeps.
func (a *Authority) issue(s subject) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	host, now := s.host, time.Now()
	if old := a.issued[s]; old != nil && now.Add(lifetime/2).Before(old.Leaf.NotAfter) {
		return old, nil
	}
	key, err := s.newKey()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Quoll"}},
		NotBefore:             now.Add(-backdating),
		NotAfter:              now.Add(lifetime),
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	signer := a.signerLocked(host)
	der, err := x509.CreateCertificate(rand.Reader, template, signer.certificate, key.Public(), signer.key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	a.issued[s] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
	return a.issued[s], nil
}

// signerLocked returns the oldest CA that can sign for a host, since a program may have read the guest's CAs before the
// others came. If none can it returns the first, whose certificate the guest will refuse.
func (a *Authority) signerLocked(host string) ca {
	for _, candidate := range a.cas {
		if candidate.canSignFor(host) {
			return candidate
		}
	}
	return a.cas[0]
}
