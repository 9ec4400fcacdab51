package tokens

import "testing"

func BenchmarkTokens(b *testing.B) {
	ring, key := newKeyring(b, atStart), must(NewKey())
	a := NewAuthority(issuerURL, ring)
	token := must(a.Mint(turnToken, start)).Reveal()
	proof := must(key.Proof("POST", tokenURL, "", start))
	ps, identity := trusting(offline(b, "corp", rsaKey().JWKS())), signed(rsaKey(), alice)
	plain := make([]byte, 1024)
	for _, c := range []struct {
		name string
		run  func()
	}{
		{"Mint", func() { must(a.Mint(actionToken, start)) }},
		{"ParseFirst", func() { must(NewAuthority(issuerURL, ring).Parse(token, start)) }},
		{"ParseAgain", func() { must(a.Parse(token, start)) }},
		{"Proof", func() { must(key.Proof("POST", tokenURL, "", start)) }},
		{"VerifyProof", func() { must(VerifyProof(proof, "POST", tokenURL, "", start)) }},
		{"ProviderRS256", func() { must(ps.Verify(b.Context(), Principal, identity, loopback)) }},
		{"Seal1KiB", func() { ring.Seal(plain, "lease") }},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				c.run()
			}
		})
	}
}
