# The server alone, without torch. docs/server.md says how to run it.
FROM python:3.12-slim

COPY requirements-serve.txt /tmp/
RUN pip install --no-cache-dir --requirement /tmp/requirements-serve.txt

COPY pyproject.toml requirements.txt README.md LICENSE /tmp/lookalike/
COPY conf /tmp/lookalike/conf
COPY src /tmp/lookalike/src
RUN pip install --no-cache-dir --no-deps /tmp/lookalike && useradd --create-home --uid 1000 lookalike

USER lookalike
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["lookalike"]
CMD ["serve", "/index", "--host", "0.0.0.0", "--api-key-file", "/run/secrets/key"]
