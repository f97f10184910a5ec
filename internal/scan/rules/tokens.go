package rules

import (
	"bytes"

	"github.com/sluice-run/sluice/internal/scan/match"
)

// tokenPrefixes lists the prefixes of tokens that the rule sets lack, or know at one length only.
// Vendors change lengths more often than prefixes.
var tokenPrefixes = []struct{ class, prefix string }{
	{"google-oauth-client-secret", `GOCSPX-`},
	{"google-oauth-refresh-token", `1//0`},
	{"groq-api-key", `gsk_`},
	{"xai-api-key", `xai-`},
	{"tavily-api-key", `tvly-`},
	{"replicate-api-token", `r8_`},
	{"e2b-api-key", `e2b_`},
	{"daytona-api-key", `dtn_`},
	{"fireworks-api-key", `fw_`},
	{"jina-api-key", `jina_`},
	{"anthropic-api-key", `sk-ant-`},
	{"langchain-langsmith-personal-access-token", `lsv2_pt_`},
	{"langchain-langsmith-service-key", `lsv2_sk_`},
	{"dockerhub-personal-access-token", `dckr_pat_`},
	{"supabase-project-api-key", `sb_secret_`},
	{"tailscale-api-key", `tskey-`},
	{"doppler-api-token", `dp\.(?:ct|st|sa|scim|audit)\.(?:[\w-]{2,35}\.)?`},
	{"netlify-access-token", `nf[pcoub]_`},
	{"aiven-password", `AVNS_`},
	{"contentful-personal-access-token", `CFPAT-`},
	{"hubspot-access-token", `pat-(?:na|eu|ap)\d-`},
	{"dependency-track-api-key", `odt_`},
	{"sonar-api-token", `sq[upa]_`},
	{"generic-api-key", `sk[_-]`},
}

// tokenRules find vendors' tokens that the rule sets miss.
func tokenRules() []*Rule {
	telegram := secret("telegram-bot-api-token", `(\d{8,10}:AA[\w-]{33})(?:[^\w-]|\z)`, nil)
	telegram.Lead = &Lead{Program: compile(`:AA[\w-]{5}`), Back: match.SetOf("0-9"), MaxBack: 10}
	// Microsoft's services put this mark in their keys.
	azure := secret("azure-key", `\b[A-Za-z\d]{52}JQQJ\d\d[A-Za-z\d]{26}\b`, nil)
	azure.Lead = &Lead{Program: compile(`JQQJ`), Back: alphanumerics, MaxBack: 52}
	// Many vendors follow this pattern. A key that opens with "pk" is made to be published.
	const kind = `_(?:live|prod|secret|pat|sk)_`
	usual := secret("generic-api-key", `\b[a-z]{2,10}`+kind+`[A-Za-z\d]{20,}\b`, func(m Match) bool {
		return !bytes.HasPrefix(m.Value, []byte("pk_")) && isTokenBody(m.Value[bytes.LastIndexByte(m.Value, '_')+1:])
	})
	usual.Lead = &Lead{Program: compile(kind), Back: match.SetOf("a-z"), MaxBack: 10}
	list := []*Rule{
		telegram,
		azure,
		secret("github-app-token", `\bghs_\d{1,12}_`+jwt, nil),
		secret("google-oauth-access-token", `\bya29\.[\w-]+(?:\.[\w-]+){0,4}`, onValue(hasTokenBody)),
		secret("salesforce-access-token", `\b00D[A-Za-z\d]{12,15}![\w.-]{40,}`, onValue(isTokenBody)),
		secret("webhook-secret", `\bwhsec_[\w+/]{20,}={0,2}`, onValue(hasTokenBody)),
		secret("firecrawl-api-key", `\bfc-[\da-f]{32}\b`, onValue(hasTokenBody)),
		secret("neon-password", `\bnpg_[A-Za-z\d]{12}\b`, onValue(isScrambledPassword)),
		secret("discord-webhook", `discord(?:app)?\.com/api/webhooks/\d{16,20}/([\w-]{60,})`, nil),
		secret("mapbox-api-token", `\bsk\.eyJ[\w-]{20,}\.[\w-]{20,}`, nil),
		secret("dropbox-api-token", `\bsl\.(?:u\.)?[AB][\w-]{130,}`, nil),
	}
	for _, t := range tokenPrefixes {
		list = append(list, secret(t.class, `\b`+t.prefix+`[\w-]{19,}`, func(m Match) bool {
			// After a dash, a short prefix is likely the middle of a name or of base64.
			return last(m.Before, 1) != '-' && hasTokenBody(m.Value)
		}))
	}
	return append(list, usual)
}

// hasTokenBody judges what follows a token's prefix.
func hasTokenBody(token []byte) bool {
	body := token[bytes.LastIndexAny(token[:min(len(token), 10)], "_-./")+1:]
	return isTokenBody(body) && hasLongPart(body)
}
