package scan

import (
	"fmt"
	"strings"
	"testing"
)

func TestNumbersAsPeopleAndProgramsWriteThem(t *testing.T) {
	t.Parallel()
	cases := []sample{
		{"card", "PAN%s\n", "4539578763621486"},
		{"card", "cc%s\n", "4539578763621486"},
		{"card", "card_%s.txt", "4539578763621486"},
		{"card", "out/receipt_%s_final.pdf", "4539578763621486"},
		{"card", "%%B%s^SILVA/ANA^2512101000000000?", "4539578763621486"},
		{"card", ";%s=25121010000000?", "4539578763621486"},
		{"card", "card: %s", "4539 5787 6362 1486 " + withLuhn("453957876362148612")[16:]},
		{"card", "card: %s", withLuhn("56123456789")},
		{"us-ssn", "ssn: %s\n", "536221847.0"},
		{"us-ssn", "ssn_%s.pdf", "536221847"},
		{"account-number", "Row(account_number=%s)", "71234567"},
		{"passport-number", "Row(passport='%s')", "C01X00T47"},
		{"es-dni", "DNI %s", "60497095-b"},
	}
	for class, values := range map[string][]string{
		"card": {
			"4539578763621486.0", "4.539578763621486e+15", "4.539578763621486000e+15", "3.78282246310005E14", "4.00000000000001e+15",
			"4539\u00a05787\u00a06362\u00a01486", "4539\u202f5787\u202f6362\u202f1486", "4539–5787–6362–1486", "4539.5787.6362.1486",
			"4,539,578,763,621,486", "4.539.578.763.621.486", "4 539 578 763 621 486", "4'539'578'763'621'486", "378,282,246,310,005",
			"4,539,578,763,621,486.00", "3782\u00a0822463\u00a010005",
			withLuhn("50181234567"), withLuhn("06041234567"), withLuhn("571234567890123"), withLuhn("639012345678901"),
			withLuhn("21311234567890"), withLuhn("18001234567890"), withLuhn("350112345678901"), withLuhn("979212345678901"),
		},
		"iban":   {"de89370400440532013000", "gb82 west 1234 5698 7654 32", "DE89\u00a03704\u00a00044\u00a00532\u00a00130\u00a000"},
		"us-ssn": {"536–22–1847"},
		"es-dni": {"60497095B", "60.497.095-B"},
		"phone": {
			"722-218-6684x7516", "(722)218-6684 ext. 12", "7222186684x751", "001-722-218-6684", "+1-722-218-6684x75", "722.218.6684",
			"020 7946 0958", "07700 900123", "(0161) 496 0123", "+44(0)20 7946 0958", "01 99 00 45 67", "+33 (0)1 99 00 45 67",
			"030 23125456", "089/99998123", "06-12345678", "044 668 18 00", "03-1234-5678", "(02) 5550 1234", "(11) 91234-5678",
			"8 912 345-67-89", "8 (912) 345-67-89", "08-465 004 12", "0049 30 23125456",
		},
	} {
		for _, value := range values {
			cases = append(cases, sample{class, "We have %s on file.\n", value}, sample{class, "%s", value})
		}
	}
	for _, c := range cases {
		text := fmt.Sprintf(c.text, c.value)
		if got, want := masked(t, text), fmt.Sprintf(c.text, "[REDACTED:"+c.class+"]"); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
		checkCuts(t, []byte(text), Options{}, func() int { return 1 }, standard)
	}
}

func TestNumbersThatAreNotPersonal(t *testing.T) {
	for text := range strings.Lines(`4.539578763621486e-15 4.539578763621486e+16 4.539578763621487e+15
		1,4,539,578,763,621,486,123 and 120,378,282,246,310,005
		[[4539 5787 6362 1486]
		long n = 60497095B; size: 60497095B
		00000010  4f 01 23 45 67 89 10 ab
		01.02.2024 10:30 01-02-2024 05 12 2024 02134-1234
		Smith (2019) 123-145, f(722) 218-6684, (12) 2024-01-15
		phone added on 2024-01-15
		722 218 6684`) {
		if got := masked(t, text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}
