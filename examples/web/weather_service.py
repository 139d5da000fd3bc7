"""A second service. Its run joins the trace of the tool that called it.

OTEL_SERVICE_NAME=weather uvicorn weather_service:app --port 8001
"""

from fastapi import FastAPI, HTTPException, Request

import runspan

FORECASTS = {"Oslo": "Rain, 7 °C", "Lisbon": "Sun, 21 °C"}

runspan.init()
app = FastAPI()


@app.get("/forecast")
def forecast(city: str, request: Request):
    with runspan.run("forecaster", trace_carrier=request.headers):
        with runspan.step("rag_retrieve", query=city) as search:
            found = FORECASTS.get(city)
            search.set(hits=int(found is not None))
        if found is None:
            raise HTTPException(404, f"no forecast for {city}")
        return {"forecast": found}
