"""An app whose login needs a CSRF token, two cookies and a JWT to reach the browser unchanged."""

import base64
import json
import secrets
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def encoded(value: object) -> str:
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


CSRF, SESSION, COOKIE = secrets.token_urlsafe(48), secrets.token_hex(16), secrets.token_urlsafe(32)
JWT = ".".join([encoded({"alg": "HS256", "typ": "JWT"}), encoded({"sub": "ana"}), secrets.token_urlsafe(32)])
VENDOR = "E2aU7sJ0gF5dY1cH6bN3wZ8tR4pL9vX2mQ7k_phg"[::-1]
PAGE = f"""<!doctype html><link rel="icon" href="data:,"><meta name="csrf-token" content="{CSRF}">
<form><input type="hidden" name="csrfmiddlewaretoken" value="{CSRF}"><button>Sign in</button></form><p>Signed out</p>
<script>
document.forms[0].onsubmit = async (event) => {{
  event.preventDefault();
  const headers = {{"X-CSRF": document.querySelector("meta").content}};
  const login = await (await fetch("/login", {{method: "POST", headers, body: event.target[0].value}})).json();
  const me = await fetch("/me", {{headers: {{Authorization: "Bearer " + login.token, "X-Again": login.access_token}}}});
  document.querySelector("p").textContent = me.status + " " + await me.text() + " " + document.cookie.match(/vendor=[^;]*/);
}};
</script>"""


class Handler(BaseHTTPRequestHandler):
    def answer(self, ok: bool, body: str, *cookies: str) -> None:
        self.send_response(200 if ok else 401)
        for cookie in cookies:
            self.send_header("Set-Cookie", cookie + "; Path=/; SameSite=Lax")
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(body.encode())

    def do_POST(self) -> None:
        sent = self.rfile.read(int(self.headers["Content-Length"])).decode()
        body = json.dumps({"token": JWT, "access_token": JWT})
        cookies = f"sessionid={SESSION}; HttpOnly", f"token={COOKIE}", f"auth_token={JWT}", f"vendor={VENDOR}"
        self.answer(sent == self.headers["X-CSRF"] == CSRF and CSRF in self.headers["Cookie"], body, *(cookies if sent == CSRF else ()))

    def do_GET(self) -> None:
        if self.path != "/me":
            return self.answer(True, PAGE, f"csrftoken={CSRF}")
        has_cookies = all(value in self.headers.get("Cookie", "") for value in (SESSION, COOKIE, JWT, CSRF))
        has_jwt = self.headers["Authorization"] == "Bearer " + JWT and self.headers["X-Again"] == JWT
        return self.answer(has_cookies and has_jwt, f"Hello, card 4539 1488 {'0343'} 6467.")


ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
