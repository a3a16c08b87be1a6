// Package authority issues the certificates with which credd poses as an origin to its own guest.
package authority

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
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

// An Authority is one VM's CAs. Each vouches only for the hosts that were new when it was made.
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

func (c ca) vouchesFor(host string) bool {
	return slices.Contains(c.certificate.PermittedDNSDomains, host) ||
		slices.ContainsFunc(c.certificate.PermittedIPRanges, func(n *net.IPNet) bool { return n.Contains(net.ParseIP(host)) })
}

// Add takes a CA as DER and its key as PKCS #8.
func (a *Authority) Add(certificate, key []byte) error {
	var added ca
	parsed, err := x509.ParsePKCS8PrivateKey(key)
	if added.key, _ = parsed.(crypto.Signer); added.key == nil {
		return errors.Join(errors.New("the CA's key cannot sign"), err)
	}
	if added.certificate, err = x509.ParseCertificate(certificate); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cas, a.issued = append(a.cas, added), map[subject]*tls.Certificate{}
	return nil
}

// For returns a certificate for a host name or address, of a kind that the client can use.
func (a *Authority) For(host string, hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	certificate, err := a.issue(subject{host: host})
	anyName := *hello // Whichever it claims, this is the host that it gets.
	anyName.ServerName = ""
	if err != nil || anyName.SupportsCertificate(certificate) == nil {
		return certificate, err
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
		NotBefore: now.Add(-backdating), NotAfter: now.Add(lifetime), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	template.Subject.Organization = []string{"Quoll"}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	// The oldest that can, since a program may have read the guest's CAs before the others came.
	signer := a.cas[max(0, slices.IndexFunc(a.cas, func(c ca) bool { return c.vouchesFor(host) }))]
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
