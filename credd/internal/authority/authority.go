// Package authority issues the certificates with which credd poses as an origin to its own guest.
package authority

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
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
)

// An Authority is one VM's CAs. Each vouches only for the hosts that were new when it was made.
type Authority struct {
	mu     sync.Mutex
	cas    []ca
	issued map[string]*tls.Certificate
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
	a.cas, a.issued = append(a.cas, added), map[string]*tls.Certificate{}
	return nil
}

// For returns a certificate for a host name or address. It renews by the wall clock, which unlike
// the monotonic one runs while the host sleeps.
func (a *Authority) For(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if old := a.issued[host]; old != nil && now.Add(lifetime/2).Before(old.Leaf.NotAfter) {
		return old, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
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
	a.issued[host] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
	return a.issued[host], nil
}
