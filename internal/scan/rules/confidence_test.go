package rules

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestRate(t *testing.T) {
	for _, c := range []struct {
		class, category, values string
		want                    Confidence
	}{
		{"password", Secret, "testpass123 changeme1 hunter2 Password1! P@ssw0rd s3cr3t Summer2024! my-test-password 12345678 " +
			"wrongpassword superSecret123 correct_horse1 abc123 newpassword2 password123456", Low},
		{"url-password", Secret, "postgres pass guest p%40ssword", Low},
		{"authorization-header", Secret, "dXNlcjpwYXNz test-token-123", Low},
		{"aws-access-token", Secret, "AKIA" + "IOSFODNN7EXAMPLE", Low},
		{"generic-api-key", Secret, "wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCYEXAMPLEKEY", Low},
		{"card", Card, "4242-4242-4242-4242 378282246310005 4111111111111111.0", Low},
		{"us-ssn", NationalID, "123-45-6789", Low},
		{"password", Secret, "Xk9mP2vLq8wZ testXk9mP2vLq8wZ 83749201754 gravel-mantis-orbit-pillow-tundra", Medium},
		{"us-ssn", NationalID, "536-22-1847", Medium},
		{"card", Card, "4539578763621486", High},
		{"github-pat", Secret, "ghp_" + strings.Repeat("test", 9), High},
	} {
		for value := range strings.FieldsSeq(c.values) {
			if got := (&Rule{Class: c.class, Category: c.category}).Rate([]byte(value)); got != c.want {
				t.Errorf("%s %q is rated %s, want %s", c.class, value, got, c.want)
			}
		}
	}
}

func TestRandomPasswordsAreNotRatedLow(t *testing.T) {
	const (
		lower, upper, digits = "abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789"
		tries                = 20000
	)
	rule := &Rule{Class: "password", Category: Secret}
	random := rand.New(rand.NewPCG(1, 2))
	for _, alphabet := range []string{
		lower + upper + digits, lower + upper + digits + "!@#$%^&*-_", lower + digits, lower + upper, lower, digits + "abcdef", digits,
	} {
		low := 0
		value := make([]byte, 12)
		for range tries {
			for i := range value {
				value[i] = alphabet[random.IntN(len(alphabet))]
			}
			if rule.Rate(value) == Low {
				low++
			}
		}
		t.Logf("%d in %d of %s", low, tries, alphabet)
		if low*2000 > tries {
			t.Errorf("%d in %d passwords of %s are rated low", low, tries, alphabet)
		}
	}
}

func TestKindOfName(t *testing.T) {
	for want, names := range map[NameKind]string{
		PasswordName: "password,Password,DB_PASSWORD,DBPassword,userPwd,db_pass,smtppass,password2,passwords,New Password,pw,pass phrase",
		KeyName: "api_key,API Key,apikey,APIKey,client_secret,token,accessToken,SECRET_KEY_BASE," +
			"aws_secret_access_key,github_pat,credentials",
		OtherName: ",key,pass,forward_pass,password_changed_at,has_password,token_count,tokens," +
			"next_page_token,public_key,secret_name,passport",
	} {
		for name := range strings.SplitSeq(names, ",") {
			if got := KindOfName([]byte(name)); got != want {
				t.Errorf("%q is of kind %d, want %d", name, got, want)
			}
		}
	}
}
